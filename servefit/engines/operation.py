"""What running each engine as a fleet takes: its load gauges, how it requires a key, and how it stops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .launcher import Start


class Operation(NamedTuple):
    # The series of its metrics that add up to its requests running and waiting. Without any, it is not autoscaled.
    load_gauges: Callable[[int], Sequence[str]] = lambda ranks: ()
    routable: bool = False  # the router can discover it
    key_variable: str | None = None  # the variable that makes it require a key
    key_flag: str | None = None  # or the flag
    drops_requests: bool = False  # when it is told to stop
    takes_middleware: bool = False  # by --middleware, an ASGI class
    # The flags with which it finishes its requests when told to stop, for at most these seconds.
    drain_flags: Callable[[Start, int], Sequence[str]] = lambda start, seconds: ()


def _vllm_gauges(ranks: int) -> list[str]:
    """Each data-parallel rank has its own series."""
    labels = [f'{{engine="{rank}"}}' for rank in range(ranks)] if ranks > 1 else [""]
    return [f"vllm:num_requests_{state}{label}" for label in labels for state in ("running", "waiting")]


def _vllm_drain(start: Start, seconds: int) -> list[str]:
    """Without it, vLLM aborts its requests. SGLang and TGI finish theirs unasked, and llama.cpp cannot."""
    return [f"--shutdown-timeout={seconds}"] if start.release >= (0, 19, 0) else []


OPERATIONS = {
    "vllm": Operation(_vllm_gauges, True, "VLLM_API_KEY", takes_middleware=True, drain_flags=_vllm_drain),
    "sglang": Operation(
        lambda ranks: ("sglang:num_running_reqs", "sglang:num_queue_reqs"), True, key_flag="--api-key"
    ),
    "tgi": Operation(key_variable="API_KEY"),
    "llama.cpp": Operation(
        lambda ranks: ("llamacpp:requests_processing", "llamacpp:requests_deferred"),
        key_variable="LLAMA_API_KEY",
        drops_requests=True,
    ),
}


def operation_of(engine: str) -> Operation:
    return OPERATIONS.get(engine, Operation())
