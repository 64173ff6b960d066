"""What no measurement backs in a prediction, and how much that widens its range."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from servefit.catalog import Gpu
from servefit.fit import ENGINES, FitResult
from servefit.fit.engines import parse_version
from servefit.speed.constants import NETWORK_GB_S
from servefit.speed.work import Work

OLDEST_MEASURED_VLLM = (0, 10, 0)
# Errors, as the factor by which the truth may be higher or lower.
MEASURED = 1.45
SLIGHT = 1.2
LARGE = 1.6
VERY_LARGE = 2.2
MOST_NAMED = 2
MEASURED_ENGINES = ("vllm", "sglang")


class Uncertainty(NamedTuple):
    subject: str
    error: float
    finding: str = "No measurement backs the prediction for {}"

    def __str__(self) -> str:
        effect = ", so the range is wider" if self.error > 1 else ""
        return f"{self.finding.format(self.subject)}{effect}."


OVERFLOW = Uncertainty("the prefix cache", 1.3, "Near this load {} overflows and loses its hits quickly")
NEAR_IDLE = Uncertainty("a target", 1.25, "An idle server is already close to {}")
EARLY_ENDS = Uncertainty("every reply", 1, "The prediction takes {} to be as long as it may be")
REASONING = Uncertainty(
    "the first answer token", 1, "The time to {} is predicted without any reasoning before it"
)


def spread(uncertainties: Iterable[Uncertainty]) -> float:
    """Returns the factor between a prediction and each end of its range. The errors are taken as independent."""
    errors = (math.log(each.error) for each in uncertainties)
    return min(VERY_LARGE, math.exp(math.hypot(math.log(MEASURED), *errors)))


def weightiest(uncertainties: Iterable[Uncertainty]) -> tuple[str, ...]:
    """Returns the sentences of the few that matter most."""
    return tuple(map(str, sorted(uncertainties, key=lambda each: -each.error)[:MOST_NAMED]))


def uncertainties_of(work: Work, gpu: Gpu, verdict: FitResult) -> tuple[Uncertainty, ...]:
    return (*_about_platform(gpu, verdict), *_about_settings(verdict), *_about_model(work))


def _about_platform(gpu: Gpu, verdict: FitResult) -> Iterator[Uncertainty]:
    launch = verdict.launch
    engine = ENGINES[launch.engine]
    if launch.engine not in MEASURED_ENGINES:
        yield Uncertainty(engine.label, VERY_LARGE if engine.cache_per_sequence else LARGE)
    elif launch.engine != "vllm":
        yield Uncertainty(engine.label, SLIGHT, "{} is simulated with vLLM's scheduler")
    elif (parse_version(launch.engine_version) or OLDEST_MEASURED_VLLM) < OLDEST_MEASURED_VLLM:
        yield Uncertainty(f"vLLM {launch.engine_version}", SLIGHT)
    if gpu.name.rpartition(" ")[2].startswith("A10") and gpu.capability > 8:
        yield Uncertainty("A10s", VERY_LARGE, "Public tests of {} were up to twice as slow as predicted")
    elif gpu.virtual:
        yield Uncertainty("a virtual GPU", LARGE)
    elif not (gpu.speed and gpu.speed.measured):
        yield Uncertainty(f"the {gpu.name}", SLIGHT)


def _about_settings(verdict: FitResult) -> Iterator[Uncertainty]:
    launch = verdict.launch
    if verdict.nodes > 1:
        yield Uncertainty(
            "a replica on several nodes", LARGE, f"The network of {{}} is taken to carry {NETWORK_GB_S} GB/s"
        )
    elif (launch.pipeline_parallel or 1) > 1:
        yield Uncertainty("pipeline parallelism", LARGE)
    if launch.features.splits_experts:
        yield Uncertainty("data or expert parallelism", LARGE)
    if drafts := launch.features.speculation:
        finding = f"In {{}}, {drafts.acceptance:.0%} of the drafted tokens are taken to be accepted"
        yield Uncertainty("speculative decoding", LARGE, finding)
    if verdict.budget.offloaded:
        yield Uncertainty("offloaded weights", LARGE)
    if launch.features.lora:
        yield Uncertainty("LoRA adapters", SLIGHT, "The prediction leaves out the extra work of {}")
    if launch.dtype == "float32":
        yield Uncertainty("float32", VERY_LARGE)


def _about_model(work: Work) -> Iterator[Uncertainty]:
    if not work.generates:
        yield Uncertainty("embedding models", LARGE)
    if work.has_latent_attention:
        yield Uncertainty(
            "latent attention",
            SLIGHT,
            "With {} and short requests, the prediction was up to four times too fast",
        )
    if work.multiplies_int8:
        yield Uncertainty("INT8 weights", SLIGHT)
    for kind in work.unmeasured:
        yield Uncertainty(kind, LARGE)
    if work.has_encoders:
        yield Uncertainty("images or audio", 1, "Prompts are taken to be text, and no time is counted for {}")
