"""The APIs that a load test can call, and which options each honours. Pure."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from .engines import ENGINE_TRAITS, ProtocolName
from .keys import KeyedText
from .workload import Workload


@dataclass(frozen=True)
class Traits:
    """What an API offers. `codec` names the class, in this package, that speaks it."""

    codec: str
    engines: tuple[str, ...] = ()  # those that serve it
    best_of: bool = False  # without beam search
    beam_search: bool = False
    ignore_eos: bool = False
    streams: bool = True
    counts_tokens: bool = False
    names_model: bool = False
    carries: tuple[str, ...] | None = ()  # the parts of a logged request besides one text; None for all


def _serving(protocol: ProtocolName) -> tuple[str, ...]:
    return tuple(name for name, traits in ENGINE_TRAITS.items() if protocol in traits.protocols)


_COMPLETION_KEYS = (
    *(
        "best_of",
        "echo",
        "frequency_penalty",
        "logit_bias",
        "logprobs",
        "n",
        "presence_penalty",
        "seed",
        "stop",
    ),
    *("suffix", "temperature", "top_p", "user"),
    *("ignore_eos", "min_p", "min_tokens", "priority", "repetition_penalty", "response_format", "top_k"),
    *("stop_token_ids", "structured_outputs", "truncate_prompt_tokens"),
)
_OPENAI = dict.fromkeys(("beam_search", "ignore_eos", "counts_tokens", "names_model"), True)
PROTOCOLS: dict[ProtocolName, Traits] = {
    "openai-chat": Traits("openai.Chat", _serving("openai-chat"), carries=None, **_OPENAI),
    "openai-completions": Traits(
        "openai.Completions", _serving("openai-completions"), carries=_COMPLETION_KEYS, **_OPENAI
    ),
    "openai-embeddings": Traits(
        "embeddings.Embeddings",
        _serving("openai-embeddings"),
        streams=False,
        counts_tokens=True,
        names_model=True,
        carries=("dimensions", "encoding_format", "truncate_prompt_tokens", "user"),
    ),
    "tgi": Traits("native.Tgi", _serving("tgi"), best_of=True, counts_tokens=True),
    "triton": Traits(
        "native.TritonGenerate", _serving("triton"), beam_search=True, ignore_eos=True, names_model=True
    ),
    "jetstream": Traits("native.JetStream", _serving("jetstream"), counts_tokens=True),
    "sax": Traits("native.Sax", _serving("sax"), best_of=True, beam_search=True, streams=False),
    "vllm-generate": Traits(
        "native.VllmGenerate",
        _serving("vllm-generate"),
        best_of=True,
        beam_search=True,
        ignore_eos=True,
    ),
}


def honours(
    option: Literal["best_of", "beam_search", "ignore_eos"], protocol: ProtocolName, engine: str | None
) -> bool:
    traits = ENGINE_TRAITS.get(engine or "")
    lacks = (*traits.lacks, *(traits.openai_lacks if protocol.startswith("openai") else ())) if traits else ()
    return getattr(PROTOCOLS[protocol], option) and option not in lacks


def is_streamed(workload: Workload, protocol: ProtocolName) -> bool:
    """No server can stream the best of several sequences, since it is known only at the end."""
    possible = PROTOCOLS[protocol].streams and workload.best_of == 1
    return possible and workload.stream is not False


def why_not_carried(parts: Iterable[str], protocol: ProtocolName) -> str | None:
    """`parts` are what a file's requests have besides one text."""
    carries = PROTOCOLS[protocol].carries
    lost = [] if carries is None else [part for part in parts if part not in carries]
    if not lost:
        return None
    return (
        f"the file's requests have {', '.join(lost[:10])}, which {protocol} cannot carry. Use the "
        "openai-chat protocol, or a file of plain prompts."
    )


def unsupported_options(
    workload: Workload, protocol: ProtocolName, engine: str | None
) -> list[tuple[str, str]]:
    """The keys that this protocol or engine would ignore or refuse, each with the reason."""
    of_engine = [*_wrong_api(workload, protocol, engine), *_wrong_decoding(workload, protocol, engine)]
    return [*of_engine, *_wrong_streaming(workload, protocol), *_wrong_shape(workload, protocol)]


def _wrong_api(workload: Workload, protocol: ProtocolName, engine: str | None) -> Iterator[tuple[str, str]]:
    served = [name for name, traits in PROTOCOLS.items() if engine in traits.engines]
    if served and protocol not in served:
        yield "protocol", f"{engine} does not serve {protocol}; use {' or '.join(served)}"
    if workload.request_type == "grpc" and protocol != "jetstream":
        yield "requestType", f"only jetstream is spoken over gRPC, not {protocol}; use http"
    if workload.request_type == "grpc" and workload.proxy:
        yield "proxy", "gRPC requests are not sent through a proxy; remove it, or use http"
    if workload.sax_model and protocol != "sax":
        yield "saxModel", f"{protocol} would ignore it; remove it, or use the sax protocol"
    if protocol == "sax" and not workload.sax_model:
        yield "saxModel", "the sax protocol needs the model's path, as in /sax/test/llama"


def _wrong_decoding(
    workload: Workload, protocol: ProtocolName, engine: str | None
) -> Iterator[tuple[str, str]]:
    server = f"{protocol} on {engine}" if engine else protocol
    if workload.use_beam_search and not honours("beam_search", protocol, engine):
        yield (
            "useBeamSearch",
            KeyedText(f"{server} has no beam search; remove {{useBeamSearch}} and {{bestOf}}"),
        )
    if workload.best_of > 1 and not workload.use_beam_search and not honours("best_of", protocol, engine):
        alternative = ", or add {useBeamSearch}" if honours("beam_search", protocol, engine) else ""
        yield "bestOf", KeyedText(f"{server} would ignore it; remove it{alternative}")
    if workload.prompts.ignore_eos and not honours("ignore_eos", protocol, engine):
        yield "prompts.ignoreEos", f"{server} cannot be told to write past the model's end; remove it"


def _wrong_shape(workload: Workload, protocol: ProtocolName) -> Iterator[tuple[str, str]]:
    if workload.extra_body and workload.request_type == "grpc":
        yield "extraBody", "a gRPC request has no JSON body; remove it, or use http"
    if (workload.turns or 1) > 1 and protocol != "openai-chat":
        yield "turns", f"{protocol} cannot carry a conversation's history; use openai-chat"
    if protocol != "openai-embeddings":
        if workload.batch_size:
            yield (
                "batchSize",
                f"{protocol} takes one prompt in a request; remove it, or use openai-embeddings",
            )
        return
    if (workload.batch_size or 1) > 1 and workload.replays:
        yield "batchSize", "a replay sends each row of its trace as one request; remove it"
    lengths = {
        "prompts.outputTokens": workload.prompts.output_tokens,
        "maxOutputLen": workload.max_output_len,
    }
    for key in filter(lengths.get, lengths):
        yield key, "an embedding server writes no tokens; remove it"


def _wrong_streaming(workload: Workload, protocol: ProtocolName) -> Iterator[tuple[str, str]]:
    if is_streamed(workload, protocol):
        return
    if workload.stream:
        reason = "the best of several sequences" if PROTOCOLS[protocol].streams else f"a reply of {protocol}"
        yield "stream", KeyedText(f"{reason} cannot be streamed; remove {{stream}}")
    for target in workload.slo.targets if workload.slo else ():
        if target.metric != "latency":
            yield f"slo.{target.key}", "it needs streamed replies; use a target such as latencyP95"
