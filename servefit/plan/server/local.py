"""The server as a process on this computer."""

import math
import shutil
from dataclasses import replace

from servefit.engines import ENGINES
from servefit.engines.llama_cpp import is_file
from servefit.fit.cache import BLOCK_TOKENS
from servefit.plan.compute.compute import Compute
from servefit.plan.computer import VISIBLE, Computer
from servefit.plan.context import Context, Stack
from servefit.plan.model.source import Source
from servefit.plan.names import digest
from servefit.plan.server.container import engine_start
from servefit.plan.server.router import HEALTH_PATH, VERSION, check_routing, router_command
from servefit.plan.server.server import Process, Server, record_of, target_of
from servefit.plan.server.startup import loading_seconds, timeout_variables
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference
from servefit.spec.units import GIB

HOST = "127.0.0.1"
PROCESS_NAME = "server"
ROUTER_READY_S = 60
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
    replicas = _count_replicas(inference, context.diagnostics, compute)
    routed, health_path = inference.routing != "service", inference.health_path or engine.health_path
    ports = [own_port(stack, f"replica-{index}") for index in range(replicas)] if routed else [start.port]
    processes = []
    for index, port in enumerate(ports):
        program, *arguments = engine.command_line(replace(start, port=port))
        command, own_env = (engine.local_program or program, *arguments), dict(env)
        if routed and compute.gpus:
            cards = env[VISIBLE].split(",") if VISIBLE in env else map(str, range(replicas * compute.gpus))
            own_env[VISIBLE] = ",".join(list(cards)[index * compute.gpus :][: compute.gpus])
        name = f"{PROCESS_NAME}-{index}" if index else PROCESS_NAME
        ready_url = f"http://{HOST}:{port}{health_path}"
        processes.append(
            Process(
                name, digest([command, own_env]), command, ready_url, ready_s, own_env, needs=tuple(needs)
            )
        )
    entry, url = processes[0], f"http://{HOST}:{start.port}"
    record = record_of(source, compute, replicas).model_copy(
        update={"command": list(entry.command), "routing": inference.routing}
    )
    target = target_of(context, source, compute, url, health_path, replicas)
    if routed:
        urls = [f"http://{HOST}:{port}" for port in ports]
        metrics = (f"--prometheus-host={HOST}", f"--prometheus-port={own_port(stack, 'router')}")
        command = (*router_command(inference.routing, HOST, start.port), *metrics, "--worker-urls", *urls)
        revision = digest([command, [each.revision for each in processes]])
        entry = Process("router", revision, command, url + HEALTH_PATH, ROUTER_READY_S)
        target = target.model_copy(
            update={
                "health_path": HEALTH_PATH,
                "metrics_url": None,
                "replica_metrics_urls": [f"{each}{engine.metrics_path}" for each in urls],
            }
        )
        if not shutil.which(command[0]):
            message = f"needs the router on this computer. Run `pip install smg=={VERSION}`."
            report = context.diagnostics.error if stack.deploying else context.diagnostics.warn
            report("inference.routing", message, code="missing-program")
    return Server(
        target=target,
        revision=entry.revision,
        record=record,
        embedder=source.pooling == "embed",
        process=entry,
        replica_processes=tuple(processes) if routed else (),
    )


def _count_replicas(inference: Inference, diagnostics: Diagnostics, compute: Compute) -> int:
    if inference.routing == "service":
        if (inference.replicas or 1) > 1:
            message = (
                "on this computer, several replicas need a router. Set `routing` to `least-busy` or `prefix`."
            )
            diagnostics.error("inference.replicas", message, code="missing-value")
        return 1
    check_routing(inference, diagnostics, compute)
    replicas = inference.replicas or compute.capacity
    if compute.gpus and (replicas > compute.capacity or replicas == 1):
        diagnostics.error(
            "inference.replicas" if inference.replicas else "inference.routing",
            f"a router needs several replicas, and the GPUs hold {compute.capacity}, with {compute.gpus} GPU(s) "
            "for each. Lower `tensorParallel`, or remove this.",
            code="too-few-gpus",
            misfit=True,
        )
    return replicas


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
