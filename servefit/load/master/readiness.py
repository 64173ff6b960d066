"""Waits for the server and the workers, and settles what to send."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

import gevent

from ..config.engines import ProtocolName
from ..config.errors import RequestFailed, RunFailed, printable
from ..config.protocols import PROTOCOLS, honours, is_streamed, unsupported_options, why_not_carried
from ..config.settings import RunSettings
from ..config.workload import Workload
from ..protocols.call import Options
from ..result import Run
from ..traffic.lengths import check_server_limit
from ..traffic.pool import build_pool
from ..traffic.rows import PromptPool
from ..traffic.tokenizer import CountTokens, load_tokenizer
from ..transport.address import Address, secret_headers
from ..transport.connection import connect
from ..transport.http_client import fetch
from ..worker.messages import Setup
from .loop import in_thread, say
from .traffic import choose_protocol, context_limit, first_model, may_choose_chat, with_models
from .watcher import Watcher
from .workers import WorkerPool

POLL_EVERY_S = 2.0
SAY_EVERY_S = 30.0
ROUTING_DELAY_S = 10.0  # between a pod's being ready and its Service's leading to it


@dataclass(frozen=True)
class Prepared:
    count_tokens: CountTokens | None
    notes: list[str]
    workload: Workload  # in which each replay has its duration
    shares_prefixes: bool


def get_ready(settings: RunSettings, watcher: Watcher | None, workers: WorkerPool, run: Run) -> Prepared:
    """Fills in `run`. What can fail without the server comes first."""
    target, protocol = settings.target, settings.protocol
    workload = settings.workload.model_copy(update={"protocol": protocol})
    if errors := unsupported_options(workload, protocol, target.engine):
        raise RunFailed("; ".join(f"{key}: {reason}" for key, reason in errors))
    secret_headers()
    deadline = time.monotonic() + settings.ready_timeout
    notes: list[str] = []
    count = in_thread(lambda: _tokenizer(settings, run, notes))
    pool = _pool(workload, "openai-chat" if may_choose_chat(settings) else protocol, count, run)
    workload = _with_replays_timed(workload, pool, notes)

    _await_server(settings, watcher, deadline)
    run.model = workload.sax_model or target.model or first_model(settings)
    protocol = run.protocol = choose_protocol(settings, run, notes)
    if pool.parts and may_choose_chat(settings) and protocol != "openai-chat":
        pool = _pool(workload, protocol, count, run)
    pool = with_models(settings, pool, run.model, notes)
    by_replica = target.replica_metrics_urls or any(
        each.metrics_url for each in (watcher and watcher.replicas()) or ()
    )
    if run.context.get("server") and not (target.metrics_url or by_replica):
        notes.append(
            "The server's own metrics were not read: a stack reads those of vLLM, SGLang, TGI and llama.cpp, "
            "and under Knative only from a single replica."
        )
    if warning := _check_limit(workload, pool, run, context_limit(settings, run.model)):
        say(warning)
        notes.append(warning)
    options = Options(
        model=run.model,
        stream=is_streamed(workload, protocol),
        ignore_eos=workload.prompts.ignore_eos is not False
        and honours("ignore_eos", protocol, target.engine),
        always_ignore_eos=bool(workload.prompts.ignore_eos),
        best_of=workload.best_of,
        beam_search=workload.use_beam_search,
        extra_body=workload.extra_body or {},
    )
    workers.set_up(
        Setup(
            url=target.url,
            protocol=protocol,
            options=options,
            workload=workload,
            pool=pool,
            seed=run.seed,
            has_tokenizer=count is not None,
        )
    )

    def absent() -> str | None:
        workers.send_setups()
        joined = len(workers.members)
        return f"{joined} of {settings.workers} have joined" if joined < settings.workers else None

    _wait("the workers", absent, watcher, max(deadline, time.monotonic() + ROUTING_DELAY_S), every=0.02)
    return Prepared(count, notes, workload, pool.shares_prefixes)


def _pool(workload: Workload, protocol: ProtocolName, count: CountTokens | None, run: Run) -> PromptPool:
    pool, run.prompts = in_thread(
        lambda: build_pool(workload, count, run.seed, chat=protocol == "openai-chat")
    )
    run.prompts.shares_prefixes = pool.shares_prefixes
    if reason := why_not_carried(pool.parts, protocol):
        raise RunFailed(f"{run.prompts.source}: {reason}")
    return pool


def _check_limit(workload: Workload, pool: PromptPool, run: Run, limit: int) -> str | None:
    """Raises RunFailed if the test is bound to fail. Returns a warning if only some requests may."""
    longest = workload.longest_request_tokens
    if longest is None:
        return check_server_limit(workload, pool, run.prompts, limit)
    if not 0 < limit < longest:
        return None
    message = (
        f"A request takes up to {longest:,} tokens with its history and output, and the server accepts {limit:,}. "
        "Shorten the prompts or the output, or give the server a longer context."
    )
    shortest = workload.prompt_length.min + (0 if workload.embeds else workload.output_length.min)
    if workload.prompts.shared_prefix_tokens + shortest > limit:
        raise RunFailed(message)
    return message


def _with_replays_timed(workload: Workload, pool: PromptPool, notes: list[str]) -> Workload:
    for number, stage in enumerate(workload.stages, 1):
        covered = (workload.warmup_s(stage) + (stage.duration or math.inf)) * (stage.replay or math.inf)
        if covered <= pool.span_s:
            notes.append(
                f"Stage {number} replays only the first {covered:,.0f}s of the trace's {pool.span_s:,.0f}s; "
                "busiest, or start and end, pick another part."
            )
    try:
        return workload.with_trace_span(pool.span_s)
    except ValueError as error:
        raise RunFailed(f"Cannot replay the file: {error}.") from None


def _tokenizer(settings: RunSettings, run: Run, notes: list[str]) -> CountTokens | None:
    name = settings.workload.tokenizer or settings.target.tokenizer
    needed = not PROTOCOLS[settings.protocol].counts_tokens
    if not name:
        if needed:
            raise RunFailed(f"{settings.protocol} replies hold no token counts; name the model's tokenizer.")
        return None
    try:
        count = load_tokenizer(name)
    except RunFailed as failure:
        if needed or settings.workload.tokenizer:
            raise
        notes.append(failure.cause)
        return None
    run.tokenizer = name
    return count


def _await_server(settings: RunSettings, watcher: Watcher | None, deadline: float) -> None:
    address = Address.parse(settings.target.url, settings.workload.proxy)
    health_path = settings.target.health_path

    def unreachable() -> str | None:
        try:
            if health_path and settings.workload.request_type == "http":
                path, _, query = quote("/" + health_path.lstrip("/"), safe="/?=&%").partition("?")
                fetch(address._replace(path=path, query=query), secret_headers())
            else:
                connect(
                    address._replace(tls=address.tls and settings.workload.request_type == "http")
                ).close()
        except RequestFailed as failure:
            reached = failure.cause not in ("connect", "refused")
            return printable(
                f"{str(health_path).partition('?')[0]} gave {failure}" if reached else failure.detail
            )
        return None

    def not_up() -> str | None:
        return "not all of it is up" if watcher and not watcher.ready() else None

    if health_path:
        return _wait("the server", lambda: unreachable() or not_up(), watcher, deadline)
    _wait("the server", not_up, watcher, deadline)
    return _wait("the server", unreachable, watcher, time.monotonic() + (ROUTING_DELAY_S if watcher else 0))


def _wait(
    what: str,
    obstacle: Callable[[], str | None],
    watcher: Watcher | None,
    deadline: float,
    every: float = 0.5,
) -> None:
    began = time.monotonic()
    ask_at, say_at = began, began + POLL_EVERY_S
    while reason := obstacle():
        now = time.monotonic()
        if watcher and (now >= ask_at or now >= deadline):
            ask_at = now + POLL_EVERY_S
            if failure := watcher.failure():
                raise RunFailed(failure)
        if now >= deadline:
            raise RunFailed(f"Gave up on {what} after {now - began:.0f}s: {reason}.")
        if now >= say_at:
            say_at = now + SAY_EVERY_S
            say(f"Waiting for {what}: {reason}")
        gevent.sleep(every if now - began < SAY_EVERY_S else POLL_EVERY_S)
