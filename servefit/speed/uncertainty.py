"""What no measurement backs in a prediction, and how much that widens its range."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from servefit.catalog import Gpu
from servefit.fit import ENGINES, Verdict
from servefit.fit.engines import parse_version
from servefit.speed.work import Work

OLDEST_MEASURED_VLLM = (0, 10, 0)
# Errors, as the factor by which the truth may be higher or lower.
MEASURED = 1.45
SLIGHT = 1.2
LARGE = 1.6
VERY_LARGE = 2.2


class Uncertainty(NamedTuple):
    subject: str
    error: float
    finding: str = "No measurement backs the prediction"

    def __str__(self) -> str:
        effect = ", so its range is wider" if self.error > 1 else ""
        return f"{self.finding} for {self.subject}{effect}."


def spread(uncertainties: Iterable[Uncertainty]) -> float:
    """Returns the factor between a prediction and each end of its range. The errors are taken as independent."""
    return math.exp(math.hypot(math.log(MEASURED), *(math.log(each.error) for each in uncertainties)))


def uncertainties_of(work: Work, gpu: Gpu, verdict: Verdict) -> tuple[Uncertainty, ...]:
    return (*_about_platform(gpu, verdict), *_about_settings(verdict), *_about_model(work))


def _about_platform(gpu: Gpu, verdict: Verdict) -> Iterator[Uncertainty]:
    launch = verdict.launch
    if launch.engine != "vllm":
        engine = ENGINES[launch.engine]
        yield Uncertainty(engine.label, VERY_LARGE if engine.cache_per_sequence else LARGE)
    elif (parse_version(launch.engine_version or "") or OLDEST_MEASURED_VLLM) < OLDEST_MEASURED_VLLM:
        yield Uncertainty(f"vLLM {launch.engine_version}", SLIGHT)
    if gpu.virtual:
        yield Uncertainty("a virtual GPU", LARGE)
    elif not (gpu.speed and gpu.speed.measured):
        yield Uncertainty(f"the {gpu.name}", SLIGHT)


def _about_settings(verdict: Verdict) -> Iterator[Uncertainty]:
    launch = verdict.launch
    if verdict.nodes > 1:
        yield Uncertainty("a replica on several nodes", LARGE)
    elif (launch.pipeline_parallel or 1) > 1:
        yield Uncertainty("pipeline parallelism", LARGE)
    if launch.features.splits_experts:
        yield Uncertainty("data or expert parallelism", LARGE)
    if launch.features.speculation:
        yield Uncertainty("speculative decoding", VERY_LARGE, "The prediction leaves out any gain or loss")
    if verdict.budget.offloaded:
        yield Uncertainty("offloaded weights", LARGE)
    if launch.features.lora:
        yield Uncertainty("LoRA adapters", SLIGHT, "The prediction leaves out the extra work")
    if launch.dtype == "float32":
        yield Uncertainty("float32", VERY_LARGE)


def _about_model(work: Work) -> Iterator[Uncertainty]:
    if not work.generates:
        yield Uncertainty("embedding models", LARGE)
    if work.has_latent_attention:
        yield Uncertainty(
            "latent attention", SLIGHT, "On short requests, the prediction was up to three times too fast"
        )
    if work.multiplies_int8:
        yield Uncertainty("INT8 weights", SLIGHT)
    for kind in work.unmeasured:
        yield Uncertainty(kind, LARGE)
    if work.has_encoders:
        yield Uncertainty("images or audio", 1, "Prompts are taken to be text, and no time is counted")
