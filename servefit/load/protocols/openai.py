"""OpenAI's completions and chat, as vLLM, SGLang, llama.cpp, TGI and Triton serve them."""

import contextlib
import itertools
import re
from dataclasses import replace
from typing import Any

import orjson

from ..config.errors import RequestFailed
from .call import Call, Options, error_text
from .framing import DONE, ServerSentEvents
from .usage import read_usage, usage_in

# The keys of a chat message that hold output. Servers repeat their reasoning under several, so one counts.
REASONING_KEYS = ("reasoning", "reasoning_content", "reasoning_text", "reasoning_details", "thinking")
ANSWER_KEYS = ("content", "refusal", "tool_calls", "function_call", "audio")
# Within those, the keys of a content part or a tool call that hold generated text.
TEXT_KEYS = (
    *("text", "content", "thinking", "reasoning", "summary", "refusal", "transcript"),
    *("function", "custom", "name", "arguments", "input"),
)
# A reply of such a request has an end of its own, and a grammar allows no token after it.
SHAPING_KEYS = ("tools", "functions", "response_format", "structured_outputs", "guided_json", "grammar")
NEWER_LENGTH_KEY = "max_completion_tokens"
# OpenAI's reasoning models say: "'max_tokens' is not supported with this model. Use 'max_completion_tokens'".
_REFUSES_MAX_TOKENS = re.compile(
    r"(?=.*\bmax_tokens)(?=.*(unsupported|not supported|deprecated|unknown|unrecognized|not permitted|instead))",
    re.IGNORECASE | re.DOTALL,
)
ENVELOPE_ATTEMPTS = 4  # in one batch; some servers change the envelope with every event

Envelope = tuple[bytes, bytes]  # what comes before and after the text of an event


class Completions(Call):
    end_marker = "[DONE]"
    _envelope: Envelope | None = None
    _summed_output = 0  # of all the usages so far

    def path(self) -> str:
        return "/v1/completions"

    def body(self) -> dict[str, Any]:
        return self._common("max_tokens") | {"prompt": self.prompt.text}

    def _common(self, length_key: str) -> dict[str, Any]:
        options = self.options
        model = self.prompt.model or options.model
        body = {"model": model, length_key: self.prompt.output_tokens, "stream": options.stream}
        extras: dict[str, Any] = {}
        if options.stream:
            extras["stream_options"] = {"include_usage": True}
        own = self.prompt.fields or {}
        self.may_stop_early = not options.always_ignore_eos and bool(
            any(map(own.get, SHAPING_KEYS)) or any(map(options.extra_body.get, SHAPING_KEYS))
        )
        if options.ignore_eos and not self.may_stop_early:
            extras["ignore_eos"] = True
        if options.beam_search:
            extras |= {"use_beam_search": True, "n": options.best_of, "temperature": 0}
        return body | extras | own

    def _read_pieces(self, stamps: list[float], pieces: list[bytes]) -> None:
        """Most events differ from the last only in their text, so a run of them is parsed in one call."""
        framing = self._framing
        if not isinstance(framing, ServerSentEvents):
            return super()._read_pieces(stamps, pieces)
        at, attempts = 0, ENVELOPE_ATTEMPTS
        while at < len(pieces):
            if attempts and self._envelope and framing.between_events:
                texts = _texts_in(self._envelope, pieces[at:])
                self.stamps += itertools.compress(stamps[at:], texts)
                self.texts += filter(None, texts)
                if (at := at + len(texts)) == len(pieces):
                    break
                attempts -= 1
            known = len(self.texts)
            self.accept(framing.feed(pieces[at]), stamps[at])
            if attempts and len(self.texts) == known + 1 and not self.last_token_at:
                self._envelope = self._find_envelope(pieces[at], self.texts[-1])
                attempts -= not self._envelope
            at += 1
        return None

    def _find_envelope(self, piece: bytes, text: str) -> Envelope | None:
        """The bytes around the text, with its quotes, if a trial shows that the event holds nothing else."""
        with contextlib.suppress(RequestFailed, TypeError):
            head, found, tail = piece.rpartition(orjson.dumps(text))
            trial, framing = type(self)(self.options, self.prompt), ServerSentEvents()
            events = framing.feed(head + b'"\\u0000"' + tail)
            trial.accept(events, 1.0)
            more = trial.reasoning_letters or trial.last_token_at or usage_in(events[0]) if events else True
            if found and len(events) == 1 and framing.between_events and trial.texts == ["\0"] and not more:
                return head + b'"', b'"' + tail
        return None

    def read(self, event: Any, now: float) -> None:
        if choices := event.get("choices"):
            choice = choices[0]
            if self.sequences == 1 or not choice.get("index"):  # of several, the first is timed
                self._read_choice(choice, now)
            if reason := choice.get("finish_reason"):
                if reason in ("error", "abort"):
                    raise RequestFailed("error_object", f"the server gave up, with finish_reason {reason}")
                self.last_token_at = self.last_token_at or now
        elif event is DONE:
            self.saw_end = True
        elif event.get("object") == "error":
            raise RequestFailed("error_object", error_text(event))
        if usage := usage_in(event) or (
            not self.output_tokens and self.last_token_at and event.get("timings")
        ):
            self._read_usage(usage, len(choices or [None]))

    def _read_usage(self, given: dict[str, Any], choices: int) -> None:
        """A stream may give its counts in parts, as running totals, or for each chunk alone."""
        usage = read_usage(given)
        self.prompt_tokens = usage.prompt or self.prompt_tokens
        if usage.cached or self.cached_tokens is None:
            self.cached_tokens = usage.cached
        if not (output := usage.output):
            return
        if type(output) is int:
            self._summed_output += output
            if output < len(self.stamps) / 2 and self._summed_output >= len(self.stamps):
                output = self._summed_output  # no running total is so far below the number of chunks
            if self.options.beam_search:  # the usage counts every beam that is returned
                output = -(-output // choices)
        self.output_tokens, self.reasoning_tokens, self.odd_usage = output, usage.reasoning, not usage.adds_up

    def _read_choice(self, choice: Any, now: float) -> None:
        if text := choice.get("text"):
            self.add_output(text, now)


class Chat(Completions):
    def path(self) -> str:
        return "/v1/chat/completions"

    def body(self) -> dict[str, Any]:
        messages = self.prompt.messages or [{"role": "user", "content": self.prompt.text}]
        return self._common(self.options.length_key) | {"messages": messages}

    def options_after(self, failure: RequestFailed) -> Options | None:
        refused = failure.cause in ("http_400", "http_422") and _REFUSES_MAX_TOKENS.match(failure.detail)
        if refused and self.options.length_key != NEWER_LENGTH_KEY:
            return replace(self.options, length_key=NEWER_LENGTH_KEY)
        return None

    def _read_choice(self, choice: Any, now: float) -> None:
        delta = choice.get("delta") or choice.get("message") or {}
        content = delta.get("content")
        if type(content) is str and content and len(delta) == 1:
            return self.add_output(content, now)
        thought = next((_text_of(delta[key]) for key in REASONING_KEYS if delta.get(key)), "")
        answer = "".join([_text_of(delta[key]) for key in ANSWER_KEYS if delta.get(key)])
        if (
            isinstance(content, list)
            and not thought
            and answer == _text_of(list(filter(_is_thought, content)))
        ):
            thought, answer = answer, ""
        if thought and self.reasoning_chunks == len(self.stamps):
            self.reasoning_letters += len(thought)
            self.reasoning_chunks += not answer
        if text := thought + answer or choice.get("text"):
            self.add_output(text, now)
        return None


def _texts_in(envelope: Envelope, pieces: list[bytes]) -> list[str]:
    """The texts of the first pieces, as far as each is one text in this envelope."""
    head, tail = envelope
    texts, around = [], len(head) + len(tail)
    for piece in pieces:
        text = piece.removeprefix(head).removesuffix(tail)
        if len(text) + around != len(piece):
            break
        texts.append(text)
    # No JSON string can run over a line break, and a piece that holds more than one changes the count.
    with contextlib.suppress(orjson.JSONDecodeError):
        parsed: list[str] = orjson.loads(b'["%b"]' % b'",\n"'.join(texts))
        if len(parsed) == len(texts):
            return parsed
    return []


def _is_thought(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("thinking", "reasoning")


def _text_of(value: Any) -> str:
    """The generated text in a string, a content part, a tool call or a list of these."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "".join(map(_text_of, value))
    if not isinstance(value, dict):
        raise RequestFailed("malformed", "the output is not text")
    if isinstance(arguments := value.get("arguments"), dict):  # some servers send them parsed
        value = value | {"arguments": orjson.dumps(arguments).decode()}
    return "".join([_text_of(value[key]) for key in TEXT_KEYS if value.get(key)])
