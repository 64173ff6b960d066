"""Checks what a load test will send against its server, and settles the protocol and a replay's length."""

import functools
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from servefit.load.config.engines import ProtocolName
from servefit.load.config.errors import RunFailed
from servefit.load.config.places import is_bucket
from servefit.load.config.prompts import LOGGED_MODELS, Prompts
from servefit.load.config.protocols import PROTOCOLS, unsupported_options, why_not_carried
from servefit.load.config.slo import DEFAULT_MAX_ERROR_RATE
from servefit.load.traffic.stream import CHAT_TEMPLATE_TOKENS
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.server.server import Server
from servefit.problems import Diagnostics
from servefit.spec.load_test import LoadTest

if TYPE_CHECKING:
    from servefit.load.traffic.lengths import FileSurvey

FILE = "loadTest.prompts.file"


class PlannedTraffic(NamedTuple):
    test: LoadTest  # with what was settled
    file: Path | None  # the prompts, if they are on this computer
    content_hash: str | None


def plan_traffic(context: Context, test: LoadTest, server: Server, compute: Compute | None) -> PlannedTraffic:
    diagnostics, target = context.diagnostics, server.target
    limit = max(compute.launch.max_model_len or 0, 0) if compute and server.record else 0  # -1 is auto
    test = _suited_to(server, test, diagnostics)
    serves_chat = target.protocol.startswith("openai") or target.engine in PROTOCOLS["openai-chat"].engines
    may_chat = test.protocol == "openai-chat" or (serves_chat and not test.protocol)
    file, found = _survey(context, test, limit, bool(test.tokenizer or target.tokenizer), may_chat)
    parts, longest = (found.parts, found.longest) if found else ((), test.longest_request_tokens)

    if may_chat and ((test.turns or 1) > 1 or why_not_carried(parts, target.protocol)):
        test = _preferring("openai-chat", test)
    elif target.protocol == "openai-completions" and limit and (longest or 0) + CHAT_TEMPLATE_TOKENS > limit:
        test = _preferring(target.protocol, test) if longest else test  # or the run would try chat
    protocol = test.protocol or target.protocol
    for key, reason in unsupported_options(test, protocol, target.engine):
        diagnostics.error(f"loadTest.{key}", f"{reason}.", code="unsupported-option")
    if why := why_not_carried(parts, protocol):
        diagnostics.error(FILE, why, code="unsupported-request-part")
    if compute and server.record:
        _check_lengths(diagnostics, test, limit)
    if found:
        _check_file_lengths(diagnostics, test, found, limit)
    test = _with_adapters(context, test, target.model, found.models if found else [])
    test = _with_replays_timed(diagnostics, test, found)
    if not file:
        return PlannedTraffic(test, None, None)
    return PlannedTraffic(test, file, _content_hash(file, file.stat().st_mtime_ns, file.stat().st_size))


@functools.cache
def _content_hash(file: Path, *version: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _with_adapters(context: Context, test: LoadTest, own: str | None, logged: list[str]) -> LoadTest:
    """Shares the requests among the model and its adapters, unless the test or its file says which to ask for."""
    adapters, models = [adapter.name for adapter in context.spec.inference.adapters], test.prompts.models
    if not (adapters and own):
        return test
    named = logged if models == LOGGED_MODELS else list(models or ())
    if unknown := [name for name in named if name not in (own, *adapters)]:
        message = f"the server has no model {unknown[0]!r}. It serves {', '.join([own, *adapters])}."
        context.diagnostics.error("loadTest.prompts.models", message, code="unknown-served-model")
    if models or not set(logged).isdisjoint(adapters):
        return test
    mix = test.prompts.model_dump(exclude_unset=True) | {"models": [own, *adapters]}
    return test.model_copy(update={"prompts": Prompts.model_validate(mix)})


def _suited_to(server: Server, test: LoadTest, diagnostics: Diagnostics) -> LoadTest:
    if server.embedder:
        test = _preferring("openai-embeddings", test)
        if not test.embeds:
            message = "the model only makes embeddings. Remove this key, or set it to openai-embeddings."
            diagnostics.error("loadTest.protocol", message, code="unsupported-option")
    return test


def _preferring(protocol: ProtocolName, test: LoadTest) -> LoadTest:
    return test if test.protocol else test.model_copy(update={"protocol": protocol})


def _survey(
    context: Context, test: LoadTest, limit: int, has_tokenizer: bool, chat: bool
) -> "tuple[Path, FileSurvey] | tuple[None, None]":
    if not test.prompts.file or is_bucket(test.prompts.file):
        return None, None
    from servefit.load.traffic.lengths import survey_file  # most stacks have no file

    file = context.stack.path(test.prompts.file)
    try:
        return file, survey_file(test, file, limit, has_tokenizer, chat=chat)
    except RunFailed as error:
        context.diagnostics.error(FILE, error.cause, code="unreadable-traffic")
        return None, None


def _with_replays_timed(diagnostics: Diagnostics, test: LoadTest, found: "FileSurvey | None") -> LoadTest:
    """The test's deadline, and so what it can cost, must be known before anything is created."""
    if is_bucket(test.prompts.file or "") and any(
        stage.replay and not stage.duration for stage in test.stages
    ):
        message = "a trace in a bucket is read only when the test starts. Give each replay a `duration`."
        diagnostics.error("loadTest.stages", message, code="unbounded-replay")
    try:
        return test.with_trace_span(found.span_s) if found else test
    except ValueError as error:
        diagnostics.error("loadTest.stages", f"{error}.", code="unbounded-replay")
        return test


def _check_lengths(diagnostics: Diagnostics, test: LoadTest, limit: int) -> None:
    longest = test.longest_request_tokens
    if longest and limit and longest > limit:
        history = f" at turn {test.turns}" if (test.turns or 1) > 1 else ""
        diagnostics.error(
            "loadTest.prompts",
            f"a request takes up to {longest:,} tokens{history}, and the server accepts {limit:,}. Shorten the "
            "prompts or the output, or raise `inference.maxModelLen`.",
            code="request-too-long",
        )
    elif longest and limit and longest + CHAT_TEMPLATE_TOKENS > limit:
        diagnostics.warn(
            "loadTest.prompts",
            f"a request takes {longest:,} of the server's {limit:,} tokens, so those that the server adds may not fit.",
            code="request-may-be-too-long",
        )


def _check_file_lengths(diagnostics: Diagnostics, test: LoadTest, found: "FileSurvey", limit: int) -> None:
    """Only what is sure to fail is an error."""
    allowed = test.slo.max_error_rate if test.slo else DEFAULT_MAX_ERROR_RATE
    advice = "Set or lower `loadTest.maxPromptLen` or `maxOutputLen`, or raise `inference.maxModelLen`."
    if not found.kept:
        diagnostics.error(
            FILE,
            f"every prompt is longer than `maxPromptLen` ({test.max_prompt_len:,} tokens), so none would be sent. "
            "Raise it.",
            code="no-prompt-left",
        )
    elif found.surely_too_long > allowed * found.kept:
        diagnostics.error(
            FILE,
            f"{found.surely_too_long:,} of its {found.kept:,} prompts take more than the server's {limit:,} "
            f"tokens with their output, so those requests would fail. {advice}",
            code="request-too-long",
        )
    elif limit and found.longest > limit:
        diagnostics.warn(
            FILE,
            f"a request may take about {found.longest:,} tokens, and the server accepts {limit:,}. {advice}",
            code="request-may-be-too-long",
        )
