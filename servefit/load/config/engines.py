"""The table of engines. It lies here because the load test needs it, and imports nothing else of the project."""

from typing import Literal, NamedTuple

ProtocolName = Literal[
    "openai-chat",
    "openai-completions",
    "openai-embeddings",
    "tgi",
    "triton",
    "jetstream",
    "sax",
    "vllm-generate",
]


class EngineTraits(NamedTuple):
    label: str
    protocols: tuple[str, ...]  # those that it serves
    lacks: tuple[str, ...] = ()  # of the options that its protocols have
    openai_lacks: tuple[str, ...] = ()  # of those options, in its OpenAI front end alone
    templates_any_model: bool = False  # it has a chat template for a model that brings none


_OPENAI = ("openai-chat", "openai-completions")
_ALL_OPENAI = (*_OPENAI, "openai-embeddings")
# Each has a module of its name in servefit/engines, which says how it is started.
ENGINE_TRAITS = {
    "vllm": EngineTraits("vLLM", _ALL_OPENAI),
    "sglang": EngineTraits("SGLang", _ALL_OPENAI, lacks=("beam_search",)),
    "tgi": EngineTraits("TGI", (*_OPENAI, "tgi"), lacks=("beam_search", "ignore_eos")),
    "triton": EngineTraits("Triton", (*_ALL_OPENAI, "triton"), openai_lacks=("beam_search",)),
    "llama.cpp": EngineTraits("llama.cpp", _ALL_OPENAI, lacks=("beam_search",), templates_any_model=True),
}
