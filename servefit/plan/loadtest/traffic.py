"""Checks what a load test will send against its server, and settles the protocol and a replay's length."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from servefit.load.config.errors import RunFailed
from servefit.load.config.places import is_bucket
from servefit.load.config.protocols import PROTOCOLS, ProtocolName, unsupported_options, why_not_carried
from servefit.load.config.slo import DEFAULT_MAX_ERROR_RATE
from servefit.plan.context import Context
from servefit.plan.server.server import Server
from servefit.plan.sizing.compute import Compute
from servefit.problems import Diagnostics
from servefit.spec.load_test import LoadTest

if TYPE_CHECKING:
    from servefit.load.traffic.lengths import Lengths

CHAT_TEMPLATE_TOKENS = 64
FILE = "loadTest.prompts.file"


class Traffic(NamedTuple):
    test: LoadTest  # with what was settled
    file: Path | None  # the prompts, if they are on this computer
    content_hash: str | None


def plan_traffic(context: Context, test: LoadTest, server: Server, compute: Compute | None) -> Traffic:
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
        diagnostics.error(f"loadTest.{key}", f"{reason}.")
    if why := why_not_carried(parts, protocol):
        diagnostics.error(FILE, why)
    if compute and server.record:
        _check_lengths(diagnostics, test, limit)
    if found:
        _check_file_lengths(diagnostics, test, found, limit)
    test = _with_replays_timed(diagnostics, test, found)
    if not file:
        return Traffic(test, None, None)
    with file.open("rb") as stream:
        return Traffic(test, file, hashlib.file_digest(stream, "sha256").hexdigest())


def _suited_to(server: Server, test: LoadTest, diagnostics: Diagnostics) -> LoadTest:
    if test.proxy and server.record:
        message = "it is for an `endpoint`. The stack's own server is reached directly, so remove this key."
        diagnostics.error("loadTest.proxy", message)
    if server.embedder:
        test = _preferring("openai-embeddings", test)
        if not test.embeds:
            message = "the model only makes embeddings. Remove this key, or set it to openai-embeddings."
            diagnostics.error("loadTest.protocol", message)
    return test


def _preferring(protocol: ProtocolName, test: LoadTest) -> LoadTest:
    return test if test.protocol else test.model_copy(update={"protocol": protocol})


def _survey(
    context: Context, test: LoadTest, limit: int, has_tokenizer: bool, chat: bool
) -> "tuple[Path, Lengths] | tuple[None, None]":
    if not test.prompts.file or is_bucket(test.prompts.file):
        return None, None
    from servefit.load.traffic.lengths import survey_lengths  # most stacks have no file

    file = context.stack.path(test.prompts.file)
    try:
        return file, survey_lengths(
            test, file, limit, has_tokenizer, turns=test.turns, replay=test.replays, chat=chat
        )
    except RunFailed as error:
        context.diagnostics.error(FILE, error.cause)
        return None, None


def _with_replays_timed(diagnostics: Diagnostics, test: LoadTest, found: "Lengths | None") -> LoadTest:
    """The test's deadline, and so what it can cost, must be known before anything is created."""
    if is_bucket(test.prompts.file or "") and any(
        stage.replay and not stage.duration for stage in test.stages
    ):
        message = "a trace in a bucket is read only when the test starts. Give each replay a `duration`."
        diagnostics.error("loadTest.stages", message)
    try:
        return test.with_trace_span(found.span_s) if found else test
    except ValueError as error:
        diagnostics.error("loadTest.stages", f"{error}.")
        return test


def _check_lengths(diagnostics: Diagnostics, test: LoadTest, limit: int) -> None:
    longest = test.longest_request_tokens
    if longest and limit and longest > limit:
        history = f" at turn {test.turns}" if (test.turns or 1) > 1 else ""
        diagnostics.error(
            "loadTest.prompts",
            f"a request takes up to {longest:,} tokens{history}, and the server accepts {limit:,}. Shorten the "
            "prompts or the output, or raise `inference.maxModelLen`.",
        )
    elif longest and limit and longest + CHAT_TEMPLATE_TOKENS > limit:
        diagnostics.warn(
            "loadTest.prompts",
            f"a request takes {longest:,} of the server's {limit:,} tokens, so those that the server adds may not fit.",
        )


def _check_file_lengths(diagnostics: Diagnostics, test: LoadTest, found: "Lengths", limit: int) -> None:
    """Only what is sure to fail is refused."""
    allowed = test.slo.max_error_rate if test.slo else DEFAULT_MAX_ERROR_RATE
    advice = "Set or lower `loadTest.maxPromptLen` or `maxOutputLen`, or raise `inference.maxModelLen`."
    if not found.kept:
        diagnostics.error(
            FILE,
            f"every prompt is longer than `maxPromptLen` ({test.max_prompt_len:,} tokens), so none would be sent. "
            "Raise it.",
        )
    elif found.surely_too_long > allowed * found.kept:
        diagnostics.error(
            FILE,
            f"{found.surely_too_long:,} of its {found.kept:,} prompts take more than the server's {limit:,} "
            f"tokens with their output, so those requests would fail. {advice}",
        )
    elif limit and found.longest > limit:
        diagnostics.warn(
            FILE,
            f"a request may take about {found.longest:,} tokens, and the server accepts {limit:,}. {advice}",
        )
