"""`inference.command`, where it is a plain `vllm serve`: its flags are read like any others."""

import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from servefit.engines import Start
from servefit.engines.engine import SECRET, UNSIZED
from servefit.engines.runtimes import runs_vllms_image
from servefit.engines.vllm import CHUNKED_PREFILL, EXTENSIBLE_CACHE, VLLM
from servefit.engines.vllm_parser import parse, settings_of
from servefit.engines.vllm_rules import model_first, objections
from servefit.fit import Launch
from servefit.fit.launch import AUTO
from servefit.plan.sizing.extra_args import as_options, report_objections
from servefit.plan.sizing.source import Source
from servefit.problems import Diagnostics
from servefit.spec.cluster import Cluster
from servefit.spec.inference import Inference

PATH = "inference.command"
# Quoted and escaped text, and characters to which a shell gives no meaning.
_LITERAL = re.compile(
    r"""(?:'[^']*'|"(?:[^"\\$`]|\\[^$`\n])*"|\\.|[^\n'"\\$`|&;<>(){}*?\[#~])*+""", re.DOTALL
)
_LINE_BREAK = re.compile(r"""('[^']*'|"(?:[^"\\]|\\.)*"|\\[^\n])|\\\n""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# With these, the server spans more than its pod, or runs otherwise than the fit assumes.
SPREADING = ("--nnodes", "--distributed-executor-backend")
TURNED_OFF = tuple(f"--no-{flag[2:]}" for flag in (CHUNKED_PREFILL, EXTENSIBLE_CACHE))
VARIABLES = ("CUDA_VISIBLE_DEVICES", "VLLM_PP_LAYER_PARTITION")


@dataclass(frozen=True)
class Command:
    words: list[str]  # after `vllm serve`
    env: dict[str, str]
    settings: dict[str, Any]  # by flag
    options: dict[str, object]  # for the fit, by key of `inference`
    unsized: str | None  # why the fit cannot follow it


def read_command(inference: Inference, source: Source) -> Command | None:
    """None for any other program, and where the shell would add or change something."""
    text = (inference.command or "").strip()
    if "vllm" not in text or not _LITERAL.fullmatch(text):
        return None
    words, env = shlex.split(_LINE_BREAK.sub(r"\1", text))[::-1], dict(inference.env)
    while words and (words[-1] == "exec" or _ASSIGNMENT.match(words[-1])):
        name, equals, value = words.pop().partition("=")
        env |= {name: value} if equals else {}
    words.reverse()
    if words[1:2] != ["serve"] or words[0].rpartition("/")[2] != "vllm" or "--" in words:
        return None
    words = words[2:]
    settings, found = settings_of(parse(model_first(words))), Diagnostics()
    taken = {option: settings[flag] for flag, option in VLLM.taken_flags.items() if flag in settings}
    options = as_options(taken, "vllm", found)
    reasons = [
        *_unsized(inference, source, words, env),
        *(each.message.rstrip(".") for each in found.problems),
    ]
    return Command(words, env, settings, _with_defaults(options, source), next(iter(reasons), None))


def _with_defaults(options: dict[str, object], source: Source) -> dict[str, object]:
    """What is left out is vLLM's to choose, not servefit's."""
    defaults = {option: getattr(Launch(), option) for option in VLLM.taken_flags.values()} | {
        "max_model_len": (model := source.loaded) and model.max_context,
        "gpu_memory_utilization": AUTO,
        "tensor_parallel": 1,
        "pipeline_parallel": 1,
    }
    return defaults | {option: value for option, value in options.items() if value is not None}


def _unsized(inference: Inference, source: Source, words: list[str], env: dict[str, str]) -> Iterator[str]:
    arguments = parse(model_first(words))
    settings = settings_of(arguments)
    served = next((argument.value for argument in arguments if not argument.name), None)
    if inference.skip_fit:
        yield "`skipFit` is set"
    if not runs_vllms_image(inference):
        yield "your image may hold any version of vLLM"
    if not source.model or served != source.weights or settings.get("--revision") != inference.revision:
        yield "it does not name the weights of `preset` or `model`"
    elif settings.get("--quantization") not in (None, "fp8") and not source.model.quantization:
        yield "the fit cannot size this --quantization"
    if source.unsized:
        yield source.unsized
    if any(objections(words, env)):
        yield f"vLLM {VLLM.version} does not take its flags"
    for argument in arguments:
        unsized = VLLM.why_refused(argument.name) == UNSIZED or argument.name in TURNED_OFF
        if (unsized or argument.name in SPREADING) and not argument.is_default and argument.value != "mp":
            yield f"the fit cannot size {argument.written}"
    yield from (f"the fit cannot size {name}" for name in VARIABLES if name in env)


def check_command(cluster: Cluster, diagnostics: Diagnostics, source: Source, start: Start) -> None:
    """What would stop it whether or not the fit follows it."""
    if not (command := read_command(start.inference, source)):
        return
    settings, refused = command.settings, any(problem.path == PATH for problem in diagnostics.problems)
    report_objections(cluster, diagnostics, start, PATH, list(objections(command.words, command.env)))
    has = 1 if start.inference.gpu_memory else start.gpus
    if not refused and 0 < has < (needed := _gpus_needed(settings)):
        where = f" on {start.machine.label}" if start.machine else ""
        message = (
            f"its flags need {needed} GPUs, and its pod has {has}{where}. Lower --tensor-parallel-size or "
            "the other parallel sizes, or give the pod more GPUs."
        )
        diagnostics.error(PATH, message, misfit=True)
    if "--config" not in settings and (port := settings.get("--port", VLLM.port)) != start.port:
        diagnostics.warn(
            PATH, f"it listens on port {port}, and the probes ask {start.port}. Set `port: {port}`."
        )
    if settings.get("--host") in ("127.0.0.1", "localhost", "::1"):
        diagnostics.warn(PATH, "with this --host, nothing outside its pod can reach it. Remove the flag.")
    for flag, value in settings.items():
        if VLLM.why_refused(flag) == SECRET and value is not True:
            diagnostics.warn(PATH, f"the value of {flag} is stored as plain text.")


def _gpus_needed(settings: dict[str, Any]) -> int:
    """In one pod. 0 where other machines may bring them."""
    if settings.get("--distributed-executor-backend") not in (None, "mp", "uni"):
        return 0
    sizes = ["--tensor-parallel-size", "--pipeline-parallel-size", "--prefill-context-parallel-size"]
    if [flag for flag in settings if flag.startswith("--data-parallel-")] == ["--data-parallel-size"]:
        sizes.append("--data-parallel-size")
    elif settings.get("--data-parallel-backend") == "ray":
        return 0
    return int(math.prod(settings.get(flag, 1) for flag in sizes) // settings.get("--nnodes", 1))
