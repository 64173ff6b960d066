"""Settles what to send once the server is up: the model, the protocol, and whether the prompts suit them."""

import contextlib
from typing import Any

from ..config.errors import MAX_DETAIL_LETTERS, RequestFailed, RunFailed, printable
from ..config.protocols import PROTOCOLS, ProtocolName
from ..config.settings import RunSettings
from ..protocols.framing import parse
from ..result import Run
from ..transport.address import Address, secret_headers
from ..transport.http_client import fetch

PATIENCE_S = 30
LIMIT_KEYS = ("max_model_len", "max_context_length", "context_length")  # the first is vLLM's and SGLang's


def may_choose_chat(settings: RunSettings) -> bool:
    """Unless it names a protocol, a stack tests chat, as `bench` does, if its model has a chat template."""
    unnamed = settings.protocol == "openai-completions" and not settings.workload.protocol
    return unnamed and bool(settings.context.get("stack"))


def choose_protocol(settings: RunSettings, run: Run, notes: list[str]) -> ProtocolName:
    if not may_choose_chat(settings):
        return settings.protocol
    if settings.target.engine == "llama.cpp":  # it has a template for any model, and would answer the probe
        return "openai-chat"
    # vLLM applies the template before it refuses this top_p, and so generates no token.
    probe = {"model": run.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "top_p": 2}
    try:
        fetch(_route(settings, "/v1/chat/completions"), secret_headers(), PATIENCE_S, probe)
    except RequestFailed as failure:
        if "top_p" not in failure.detail:
            notes.append(
                f"Completions were tested, as the server refused chat with {printable(str(failure))}"
            )
            return "openai-completions"
    return "openai-chat"


def first_model(settings: RunSettings) -> str | None:
    if not PROTOCOLS[settings.protocol].names_model:
        return None
    if not settings.protocol.startswith("openai"):
        raise RunFailed(f"{settings.protocol} needs the model's name; give it.")
    try:
        name = str(_models(settings)[0]["id"])
        # Hiding secrets would change the name where a header routes by it.
        return name if name.isprintable() and len(name) <= MAX_DETAIL_LETTERS else printable(name)
    except RequestFailed as failure:
        reason = printable(str(failure))
    except (LookupError, TypeError):
        reason = "no model"
    raise RunFailed(
        f"{_route(settings, '/v1/models')} gave {reason}. Check the address and the API key, or give the "
        "model's name."
    )


def context_limit(settings: RunSettings, model: str | None) -> int:
    """The most tokens that the server takes in a request, or 0 if it does not say."""
    if settings.protocol.startswith("openai"):
        with contextlib.suppress(RequestFailed, LookupError, TypeError, AttributeError, StopIteration):
            card = next(each for each in _models(settings) if each["id"] == model)
            return next(limit for limit in map(card.get, LIMIT_KEYS) if type(limit) is int and limit > 0)
    return 0


def _models(settings: RunSettings) -> Any:
    return parse(fetch(_route(settings, "/v1/models"), secret_headers(), PATIENCE_S))["data"]


def _route(settings: RunSettings, path: str) -> Address:
    return Address.parse(settings.target.url, settings.workload.proxy).route(path)
