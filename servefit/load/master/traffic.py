"""Settles what to send once the server is up: the model, the protocol, and whether the prompts suit them."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..config.engines import ENGINE_TRAITS, ProtocolName
from ..config.errors import MAX_DETAIL_LETTERS, RequestFailed, RunFailed, printable
from ..config.prompts import LOGGED_MODELS
from ..config.protocols import PROTOCOLS
from ..config.settings import RunSettings
from ..protocols.framing import parse
from ..result import Run
from ..traffic.rows import PromptPool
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
    traits = ENGINE_TRAITS.get(settings.target.engine or "")
    if traits and traits.templates_any_model:  # so it would answer the probe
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


def with_models(settings: RunSettings, pool: PromptPool, own: str | None, notes: list[str]) -> PromptPool:
    """Returns the pool with those of the file's models that are asked for, and says which the requests name."""
    wanted, logged = settings.workload.prompts.models, pool.rows.get("models", [""])[1:]
    if wanted and not PROTOCOLS[settings.protocol].names_model:
        raise RunFailed(f"{settings.protocol} names no model in its requests; remove models.")
    if wanted == LOGGED_MODELS and not logged:
        raise RunFailed("The file names no model; map a column to `model`, or remove models.")
    if isinstance(wanted, dict):
        shares = (f"{name} ({weight / sum(wanted.values()):.0%})" for name, weight in wanted.items())
        notes.append(f"The requests were shared among {_listed(shares)}.")
    elif not wanted and set(logged) - {own}:
        # By the user, for all requests.
        is_named = settings.target.model and not settings.context.get("stack")
        served = [] if is_named else _served_names(settings)
        pool = replace(pool, models=tuple(name for name in logged if name in served))
        if len(logged) > 1 and (others := [name for name in logged if name not in (*served, own)]):
            notes.append(f"The file's requests for {_listed(others)} were sent to {own or 'the server'}.")
    if set(pool.models) - {own}:
        notes.append(f"The requests for {_listed(pool.models)} named those models, as the file does.")
    return pool


def _listed(names: Iterable[str]) -> str:
    return printable(", ".join(names))


def _served_names(settings: RunSettings) -> list[str]:
    if settings.protocol.startswith("openai"):
        with contextlib.suppress(RequestFailed, LookupError, TypeError):
            return [each["id"] for each in _models(settings)]
    return []


def context_limit(settings: RunSettings, model: str | None) -> int:
    """Returns the most tokens that the server takes in a request, or 0 if it does not say."""
    if settings.protocol.startswith("openai"):
        with contextlib.suppress(RequestFailed, LookupError, TypeError, AttributeError, StopIteration):
            card = next(each for each in _models(settings) if each["id"] == model)
            return next(limit for limit in map(card.get, LIMIT_KEYS) if type(limit) is int and limit > 0)
    return 0


def _models(settings: RunSettings) -> Any:
    return parse(fetch(_route(settings, "/v1/models"), secret_headers(), PATIENCE_S))["data"]


def _route(settings: RunSettings, path: str) -> Address:
    return Address.parse(settings.target.url, settings.workload.proxy).route(path)
