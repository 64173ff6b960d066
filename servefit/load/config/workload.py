"""What the user asks of a load test: prompts, load, targets. Pure: it never imports Locust."""

import math
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ..result import samples_needed
from .engines import ProtocolName
from .extra_body import ExtraBody
from .keys import KeyedText
from .prompts import Length, Prompts, Tokens
from .proxy import ProxyUrl
from .section import MAX_DURATION_S, Duration, Section
from .slo import Slo
from .stages import MAX_STAGES, WINDOW_CAP_S, PositiveDuration, Search, Stage

MAX_TURNS = 1000
MAX_BATCH = 2048
MAX_PROMPTS = 100_000
DEFAULT_PROMPT_TOKENS = 512
DEFAULT_EMBEDDED_TOKENS = 128  # many embedding models take 512 at most, special tokens included
DEFAULT_OUTPUT_TOKENS = 128
STAGE_OVERHEAD_S = 30.0  # to start the users and to gather their measurements
DEFAULT_USERS = (1, 4, 16)
WARMUP_CAP_S = 180.0
SPREAD_S = 5.0  # users that start together would stay in step
BRIEF_STAGE_S = 10.0  # up to this duration, a stage is a quick look and gets no warm-up by default
LEAST_WINDOW_S = 30.0  # of a stage that has no duration and no number of requests
DRAIN_CAP_S = 120.0  # for the server to finish requests that the last stage gave up on


def _check_http_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not all("!" <= letter <= "~" for letter in url.strip()):
        raise ValueError("give an http:// or https:// address, as in http://127.0.0.1:8000")
    if "@" in parts.netloc:
        raise ValueError("leave the user and password out of the address; give an API key as a secret")
    return url.strip()


HttpUrl = Annotated[str, AfterValidator(_check_http_url)]


class Workload(Section):
    """A load test."""

    prompts: Prompts = Field(default_factory=Prompts)
    """What to send."""
    stages: Annotated[tuple[Stage, ...], Field(max_length=MAX_STAGES)] = ()
    """Levels of load, run in order. Default, without `search`: 1, 4 and 16 users."""
    search: Search | None = None
    """After the stages, look for the highest load that meets the `slo`."""
    slo: Slo | None = None
    """Targets that a stage must meet."""
    warmup: Duration | None = None
    """Time at the start of each stage whose requests are not counted. Default: until the load has settled,
    at most 3m; none in a stage with `requests`, or with a `duration` of up to 10s."""
    max_num_prompts: Annotated[int, Field(ge=1, le=MAX_PROMPTS)] | None = None
    """Send only a random sample of this many of the file's prompts. Default: all."""
    max_prompt_len: Tokens | None = None
    """Leave out the file's prompts that have more tokens than this. Default: none is left out."""
    max_output_len: Tokens | None = None
    """The most tokens to ask for. Default: the lengths that a file gives are not capped."""
    turns: Annotated[int, Field(ge=1, le=MAX_TURNS)] | None = None
    """Requests in each conversation, whose history is what the server answered. Default: the file's, else 1."""
    think_time: Duration | None = None
    """The pause between a reply and the same user's next request. Default: none."""
    batch_size: Annotated[int, Field(ge=1, le=MAX_BATCH)] | None = None
    """Texts in each request to an embedding server. Default: 1."""
    extra_body: ExtraBody | None = None
    """JSON that is merged into every request, as in {temperature: 0}. A null removes that key."""
    proxy: ProxyUrl | None = None
    """The HTTP proxy through which to reach an `endpoint`. Default: none, whatever HTTPS_PROXY says."""
    protocol: ProtocolName | None = None
    """The API to call. Default: the engine's."""
    request_type: Literal["http", "grpc"] = "http"
    """JetStream also speaks gRPC."""
    stream: bool | None = None
    """Stream the replies; without it only total latency is known. Default: yes, where the server can."""
    best_of: Annotated[int, Field(ge=1, le=64)] = 1
    """Sequences to generate for each request, of which the best is returned; the width of a beam search."""
    use_beam_search: bool = False
    """Use beam search in place of sampling."""
    sax_model: str | None = None
    """The model's path in SAX, as in /sax/test/llama."""
    tokenizer: str | None = None
    """A Hugging Face model id, a tokenizer.json or its folder. Default: the model's own, if known."""
    stop_timeout: Duration | None = None
    """How long requests in flight at a stage's end may go on. Default: until they end, stall or reach
    `requestTimeout`."""
    request_timeout: PositiveDuration = 600.0
    """A request fails when it takes longer than this."""
    stall_timeout: PositiveDuration = 120.0
    """A streamed request fails when the server sends nothing for this long."""
    autostart: bool = True
    """With false, no stage runs: drive the users from Locust's web page."""
    gpu_metrics_url: HttpUrl | None = None
    """The metrics address of a DCGM exporter, to record GPU use and memory."""

    @model_validator(mode="before")
    @classmethod
    def _default_stages(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("stages") is None:
            stages = [{"users": users} for users in DEFAULT_USERS]
            return {**given, "stages": [] if given.get("search") is not None else stages}
        return given

    @model_validator(mode="after")
    def _check_workload(self) -> Self:
        if not self.stages and not self.search:
            raise ValueError("give at least one stage, or a search")
        if self.search and not (self.slo and self.slo.targets):
            raise ValueError(KeyedText("{search} needs an {slo} with a latency target, such as ttftP95"))
        if self.search and len(self.stages) + self.search.max_stages > MAX_STAGES:
            raise ValueError(
                f"{len(self.stages)} stages and a search of up to {self.search.max_stages} are too many: "
                f"a run has at most {MAX_STAGES} stages"
            )
        if self.max_num_prompts and not self.prompts.file:
            raise ValueError(KeyedText("{maxNumPrompts} samples a prompt file; give {prompts.file} too"))
        if self.replays and not self.prompts.file:
            raise ValueError(KeyedText("a replay sends a file at its own times; give {prompts.file} too"))
        if self.think_time and not (self.turns or self.prompts.file or self.peak_users or self.search):
            raise ValueError(
                KeyedText("{thinkTime} is a pause between one user's requests; give {turns} or {users} too")
            )
        if self.use_beam_search and self.best_of < 2:
            raise ValueError(KeyedText("{useBeamSearch} needs a width: set {bestOf} to 2 or more"))
        if self.prompt_length.max > (self.max_prompt_len or math.inf):
            raise ValueError(
                KeyedText("{prompts.promptTokens} is above {maxPromptLen}; give only one of them")
            )
        if self.output_length.max > (self.max_output_len or math.inf):
            raise ValueError(
                KeyedText("{prompts.outputTokens} is above {maxOutputLen}; give only one of them")
            )
        return self

    @property
    def prompt_length(self) -> Length:
        """The lengths of synthetic prompts."""
        tokens = self.max_prompt_len or (DEFAULT_EMBEDDED_TOKENS if self.embeds else DEFAULT_PROMPT_TOKENS)
        return self.prompts.prompt_tokens or Length(min=tokens, max=tokens)

    @property
    def output_length(self) -> Length:
        """The lengths of replies to prompts that bring no length of their own."""
        tokens = self.max_output_len or DEFAULT_OUTPUT_TOKENS
        return self.prompts.output_tokens or Length(min=tokens, max=tokens)

    @property
    def replays(self) -> bool:
        return any(stage.replay for stage in self.stages)

    @property
    def embeds(self) -> bool:
        return self.protocol == "openai-embeddings"

    @property
    def longest_request_tokens(self) -> int | None:
        """The tokens of the last turn with its output, or None where a file gives the lengths."""
        if self.prompts.file:
            return None
        turn = self.prompt_length.max + (0 if self.embeds else self.output_length.max)
        return self.prompts.shared_prefix_tokens + turn * (self.turns or 1)

    @property
    def peak_users(self) -> int | None:
        """The most users of any listed stage. None when only rates or a search set the load."""
        return max((stage.users for stage in self.stages if stage.users), default=None)

    def warms_up_by_itself(self, stage: Stage) -> bool:
        """A stage that counts its requests, or replays them, sends no others unless it is given a warm-up."""
        unset = self.warmup is None and stage.warmup is None
        return unset and not (stage.requests or stage.replay) and stage.sending_limit_s > BRIEF_STAGE_S

    def warmup_s(self, stage: Stage) -> float:
        """Returns the longest that the stage's warm-up may be."""
        if self.warms_up_by_itself(stage):
            return WARMUP_CAP_S
        return (self.warmup or 0.0) if stage.warmup is None else stage.warmup

    def with_trace_span(self, span_s: float) -> Self:
        """Gives each replay that has no duration the one that its trace needs."""

        def timed(stage: Stage) -> Stage:
            if not stage.replay or stage.duration:
                return stage
            seconds = math.floor(max(span_s / stage.replay - self.warmup_s(stage), 0)) + 1
            if seconds > MAX_DURATION_S:
                raise ValueError(
                    f"at a speed of {stage.replay:g}, the trace would take over 30 days to replay. Raise the "
                    "speed, give the stage a duration, or check the unit of the trace's times"
                )
            return stage.model_copy(update={"duration": float(seconds)})

        return self.model_copy(update={"stages": tuple(map(timed, self.stages))})

    def spawn_rate(self, stage: Stage) -> float:
        """Returns the users started each second. They are spread over their think time, or would come in waves."""
        spread_s = min(self.think_time or 0, self.warmup_s(stage)) + (
            SPREAD_S if self.warms_up_by_itself(stage) else 0
        )
        return stage.spawn_rate or (stage.users / spread_s if stage.users and spread_s else math.inf)

    def ramp_s(self, stage: Stage) -> float:
        """Returns when the last user starts."""
        return ((stage.users or 1) - 1) / self.spawn_rate(stage)

    def arrival_round_s(self, stage: Stage) -> float:
        """Returns after how long an open loop's arrivals repeat, which is as long as it expects to measure."""
        rate = stage.rate or 1.0
        if stage.runs_until_sure:
            targets = self.slo.targets if self.slo else []
            needed = max((samples_needed(t.percentile) for t in targets if t.metric != "itl"), default=0)
            wanted = math.ceil(max(rate * LEAST_WINDOW_S, 1.05 * needed))
            return max(min(wanted, math.floor(rate * WINDOW_CAP_S)), 1) / rate
        return max(round(min(rate * (stage.duration or math.inf), stage.requests or math.inf)), 1) / rate

    @property
    def drain_limit_s(self) -> float:
        """The longest that requests in flight at a stage's end go on."""
        return min(self.request_timeout + 1, math.inf if self.stop_timeout is None else self.stop_timeout)

    def stage_limit_s(self, stage: Stage) -> float:
        return self.warmup_s(stage) + stage.sending_limit_s + self.drain_limit_s + STAGE_OVERHEAD_S

    @property
    def planned_seconds(self) -> float:
        """An upper bound on the run, from the moment that the server and the workers are ready."""
        searched = [self.search.stage(self.search.max)] * self.search.max_stages if self.search else []
        return sum(self.stage_limit_s(stage) + DRAIN_CAP_S for stage in [*self.stages, *searched])
