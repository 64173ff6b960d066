"""The server as a process on this computer."""

import math
from dataclasses import replace

from servefit.engines import ENGINES
from servefit.engines.llama_cpp import is_file
from servefit.fit.cache import BLOCK_TOKENS
from servefit.plan.computer import VISIBLE, Computer
from servefit.plan.context import Context, Stack
from servefit.plan.model.source import Source
from servefit.plan.names import digest
from servefit.plan.server.container import engine_start
from servefit.plan.server.server import Process, Server, record_of, target_of
from servefit.plan.server.startup import loading_seconds, timeout_variables
from servefit.plan.sizing.compute import Compute
from servefit.problems import Diagnostics
from servefit.spec.units import GIB

HOST = "127.0.0.1"
PROCESS_NAME = "server"
CPU_BLOCK_TOKENS = 128
PORTS = range(20_000, 32_000)  # below those that the system hands out


def own_port(stack: Stack, purpose: str) -> int:
    """Returns a port that is the same on every `up`, and unlike that of another stack or checkout."""
    return PORTS[int(digest([str(stack.root), stack.resource_name, purpose]), 16) % len(PORTS)]


def plan_local_server(context: Context, computer: Computer, source: Source, compute: Compute) -> Server:
    inference, stack, engine = context.spec.inference, context.stack, ENGINES[compute.launch.engine]
    start = engine_start(context, source, compute, HOST, inference.port or own_port(stack, "server"))
    ready_s, needs = loading_seconds(source), []
    env = timeout_variables(engine, ready_s) | inference.env | computer.env
    if inference.gguf and is_file(inference.gguf):
        file = stack.path(inference.gguf)
        start = replace(start, inference=inference.model_copy(update={"gguf": str(file)}))
        needs.append(str(file))
        if not file.is_file():  # the provider refuses it; `servefit check` may run before the file is there
            context.diagnostics.warn(
                "inference.gguf",
                f"{file} does not exist. `servefit demo-model` writes a small one.",
                code="missing-file",
            )
    if compute.launch.engine == "vllm":
        weights = str(stack.path(inference.weights_path)) if inference.weights_path else start.weights
        start = replace(start, weights=weights, extra_args=(*start.extra_args, *_cpu_cache(compute)))
        env = {"VLLM_HOST_IP": HOST} | env  # where its processes listen for each other
        _check_free_memory(stack, context.diagnostics, computer, compute)
    program, *arguments = engine.command_line(start)
    command = (engine.local_program or program, *arguments)
    url, health_path = f"http://{HOST}:{start.port}", inference.health_path or engine.health_path
    revision = digest([command, env])
    return Server(
        target=target_of(context, source, compute, url, health_path, replicas=1),
        revision=revision,
        record=record_of(source, compute, replicas=1).model_copy(update={"command": list(command)}),
        embedder=source.pooling == "embed",
        adapters=tuple(adapter.name for adapter in inference.adapters),
        process=Process(PROCESS_NAME, revision, command, url + health_path, ready_s, env, needs=tuple(needs)),
    )


def _cpu_cache(compute: Compute) -> list[str]:
    """Returns the flag that limits the cache, with which vLLM would fill most of the RAM."""
    if compute.gpus or not compute.verdict or not compute.verdict.budget.needed:
        return []
    budget, sequences = compute.verdict.budget, compute.launch.max_num_seqs or 1
    rounding = (sequences + 1) * budget.cost.block_gib * CPU_BLOCK_TOKENS / BLOCK_TOKENS
    return ["--kv-cache-memory-bytes", str(math.ceil((budget.needed + rounding) * GIB))]


def _check_free_memory(stack: Stack, diagnostics: Diagnostics, computer: Computer, compute: Compute) -> None:
    """Reports GPUs that are not idle, as the fit assumes, unless the stack's own server may be what uses them."""
    free, verdict = computer.free_gib, compute.verdict
    is_running = (stack.work_folder / f"{PROCESS_NAME}.pid").exists()
    if free is None or is_running or not verdict or not verdict.fits or free >= verdict.budget.usable:
        return
    budget = verdict.budget
    short = budget.usable - free > budget.spare
    least = f", and at least {budget.usable - budget.spare:.1f}" if short else ""
    message = (
        f"other programs leave {free:.1f} GiB of a GPU free, and the server is planned with {budget.usable:.1f}"
        f"{least}. End them, or choose other GPUs with {VISIBLE} in `inference.env`."
    )
    if short:
        diagnostics.error("cluster.provider", message, code="gpu-in-use", misfit=True)
    else:
        diagnostics.warn(
            "cluster.provider",
            f"{message} Otherwise the cache may be smaller than predicted.",
            code="gpu-in-use",
        )
