"""The format of result.json. Pure. docs/metrics.md defines each figure."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

SCHEMA_VERSION: Literal[1] = 1
RESULT_FILE = "result.json"
MAX_RESULT_BYTES = 200 * 1024
PERCENTILES = {"p50": 50, "p90": 90, "p95": 95, "p99": 99}
TAIL_SAMPLES = 5  # a percentile needs this many samples beyond it
MOST_UNCERTAINTY = 0.1  # of a stage's throughput; beyond it, the stage is not trusted
QUEUE_GROWTH = "queueGrowth"  # a check, in shares of the rate, that a stage has only when it misses it


def samples_needed(percentile: str) -> int:
    return TAIL_SAMPLES * 100 // (100 - PERCENTILES[percentile])


STATUS_REASONS = {
    "running": "the run is not over",
    "interrupted": "the run was interrupted",
    "failed": "the run failed",
}


class Record(BaseModel):
    """Keys that this version does not know are kept, so that a newer result can still be read."""

    model_config = ConfigDict(extra="allow", defer_build=True)


class Distribution(Record):
    """Nearest-rank percentiles. With a count of 0, the figures are null."""

    count: int = 0
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    max: float | None = None
    too_few_samples: list[str] = []  # the percentiles that rest on too few samples


class Load(Record):
    """Users or a rate. A replay has its speed and its mean rate."""

    users: int | None = None
    rate: float | None = None
    arrivals: str | None = None
    replay: float | None = None

    def __str__(self) -> str:
        if self.replay:
            return f"{self.replay:g}x replay"
        if self.rate:
            return f"{self.rate:g} req/s"
        return "1 user" if self.users == 1 else f"{self.users} users"


class Requests(Record):
    succeeded: int = 0
    failed: int = 0
    unfinished: int = 0  # cut off by the generator, for a reason that the stage's `cut_off` names
    still_streaming: int = 0  # of the unfinished; these are no failures of the server
    warmup: int = 0  # answered during the warm-up, and in none of the other counts
    in_flight_at_end: int = 0  # running when the stage stopped sending; each is in one of the counts above
    stopped_early: int = 0  # succeeded with fewer tokens than were asked for
    resent: int = 0  # times that a request was sent again because its connection closed without a reply
    buffered: int = 0  # succeeded, but their tokens were not seen as they were made
    unanswered: int = 0  # succeeded, but ended while the model was still reasoning

    @property
    def counted(self) -> int:
        return self.succeeded + self.failed + self.unfinished

    @property
    def errors(self) -> int:
        return self.failed + self.unfinished - self.still_streaming


class Throughput(Record):
    requests_per_s: float = 0
    output_tokens_per_s: float = 0
    prompt_tokens_per_s: float = 0
    uncertainty: float | None = None  # of output_tokens_per_s, at 95% confidence: 0.03 is 3% either way


class Goodput(Record):
    """The throughput of the requests that each kept within every limit of the slo."""

    share: float = 0
    requests_per_s: float = 0
    output_tokens_per_s: float = 0
    prompt_tokens_per_s: float | None = None


class Turn(Record):
    """The successful requests at one turn of their conversations."""

    turn: int  # from 1
    last_turn: int | None = None  # where the later turns are pooled in this one
    requests: int = 0
    mean_prompt_tokens: float = 0
    ttft_p50_ms: float | None = None
    ttft_p95_ms: float | None = None
    cached_share: float | None = None


class Span(Record):
    """The requests that were due in one span of a replay. The times are of those that succeeded."""

    start_s: float  # since the stage began
    duration_s: float
    requests: int = 0
    failed: int = 0  # or unfinished
    ttft_p50_ms: float | None = None
    ttft_p95_ms: float | None = None
    latency_p50_ms: float | None = None
    latency_p95_ms: float | None = None


class Failure(Record):
    cause: str  # such as http_503, refused, disconnected, error_object, truncated, timeout, stalled
    count: int
    sample: str


class Check(Record):
    """One target of the slo. Limits are in milliseconds, but for maxErrorRate and queueGrowth."""

    target: str  # its key, such as ttftP95
    limit: float
    observed: float | None
    met: bool


class Mark(Record):
    """A reason not to trust a stage."""

    kind: str  # generator_cpu, generator_lag, worker_lost, server_disrupted, interrupted, cut_short, ...
    message: str


class Generator(Record):
    """How hard the load generator itself worked. Each figure is the worst worker's."""

    cpu_share: float = 0  # of one core
    loop_lag_p99_ms: float = 0
    memory_mb: float = 0


class Gauge(Record):
    mean: float
    max: float


class ServerMetrics(Record):
    """What the server and the GPU exporter said of the stage. Null where they said nothing."""

    kv_cache_usage: Gauge | None = None  # 0 to 1
    requests_running: Gauge | None = None
    requests_waiting: Gauge | None = None
    preemptions: float | None = None
    output_tokens: float | None = None  # by the server's own counter, warm-up included
    prefix_cache_hit_rate: float | None = None
    kv_cache_capacity_tokens: int | None = None
    gpu_utilization: Gauge | None = None  # 0 to 1, mean over the GPUs
    gpu_memory_used_gib: Gauge | None = None  # of the fullest GPU
    gpu_memory_total_gib: float | None = None  # of one GPU


class ReplicaResult(Record):
    """What one replica said of the stage. Its counters include the warm-up."""

    name: str
    requests: int | None = None  # that it finished
    # Of all replicas' requests, or of their output tokens where they count no requests.
    share: float | None = None
    start_s: float | None = None  # from its creation until it was ready, if it was added during the test
    server: ServerMetrics | None = None


class ReplicaCount(Record):
    """The number of replicas from one moment until the next count."""

    at_s: float  # since the stage began
    existing: int  # with those that are starting or stopping
    ready: int


class StageResult(Record):
    index: int  # its place in `stages`, from 0
    load: Load
    searched: bool = False
    probe: bool = False  # a short stage that only steered the search, so its figures are rough
    started_at: float = 0  # Unix time, at the start of the warm-up
    warmup_s: float = 0
    duration_s: float = 0  # the window that throughput is taken over
    drain_s: float = 0
    requests: Requests = Field(default_factory=Requests)
    output_tokens: int = 0  # of the succeeded
    prompt_tokens: int = 0
    cached_prompt_tokens: int | None = None
    cached_share: float | None = None  # of the prompt tokens
    token_source: Literal["server", "tokenizer", "mixed"] | None = None
    throughput: Throughput = Field(default_factory=Throughput)
    goodput: Goodput | None = None  # null without an slo
    mean_concurrency: float = 0
    length_variation: float | None = None  # the standard deviation of the replies' tokens, over their mean
    ttft_ms: Distribution = Field(default_factory=Distribution)
    tpot_ms: Distribution = Field(default_factory=Distribution)
    itl_ms: Distribution = Field(default_factory=Distribution)
    latency_ms: Distribution = Field(default_factory=Distribution)
    first_answer_ms: Distribution | None = None  # only where the model reasoned first, or a target limits it
    send_lag_ms: Distribution | None = None  # these three only in an open loop
    ttft_from_intended_ms: Distribution | None = None
    latency_from_intended_ms: Distribution | None = None
    turns: list[Turn] | None = None  # only where conversations were held
    over_time: list[Span] | None = None  # these two only in a replay
    worst_minute: Span | None = None
    failures: list[Failure] = []
    cut_off: dict[str, int] = {}  # the unfinished requests, by what ended them, such as stopTimeout
    met: bool | None = None  # null without an slo
    checks: list[Check] = []
    marks: list[Mark] = []
    generator: Generator = Field(default_factory=Generator)
    server: ServerMetrics | None = None  # of all the replicas together
    replicas: list[ReplicaResult] | None = None  # these two only where replicas were followed one by one
    replica_counts: list[ReplicaCount] | None = None

    def tokens_per_s(self, embeds: bool) -> float:
        """The work that stages are ranked by."""
        return self.throughput.prompt_tokens_per_s if embeds else self.throughput.output_tokens_per_s

    @property
    def missed(self) -> list[Check]:
        return [check for check in self.checks if not check.met]

    @property
    def error_rate(self) -> float:
        return self.requests.errors / self.requests.counted if self.requests.errors else 0.0


class PromptReport(Record):
    source: str = "synthetic"  # or the file
    exact_lengths: bool = False  # false without a tokenizer
    read: int | None = None  # these three only for a file
    used: int | None = None
    filtered: dict[str, int] = {}  # by reason
    shortened: dict[str, int] = {}  # of those used, by reason
    shares_prefixes: bool = False  # so hits in the server's prefix cache are part of the traffic
    notes: list[str] = []  # on how the file was read
    longest_tokens: int | None = None  # of a file's longest request, with its output


class Run(Record):
    """What is needed to repeat the run. The settings' `context` adds its own keys."""

    id: str
    started_at: str  # ISO 8601, UTC
    finished_at: str | None = None
    status: Literal["running", "completed", "interrupted", "failed"] = "running"
    failure: str | None = None
    location: str | None = None  # the folder or bucket prefix that holds this run's files
    url: str
    protocol: str
    engine: str | None = None
    model: str | None = None
    tokenizer: str | None = None
    streamed: bool = True
    workers: int = 0
    seed: int
    workload: dict[str, Any]  # as in a stack file, with its defaults filled in
    prompts: PromptReport = Field(default_factory=PromptReport)
    versions: dict[str, str] = {}

    @property
    def context(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def embeds(self) -> bool:
        """An embedding server writes no tokens, so its work is counted in input tokens."""
        return self.protocol == "openai-embeddings"


class SearchOutcome(Record):
    outcome: Literal["found", "none_met", "ceiling_not_reached", "out_of_stages"]
    highest_met: Load | None = None
    lowest_missed: Load | None = None
    server_failed_at: Load | None = None  # the search ended there, as the server no longer answered
    headroom: float = 0  # the share by which a rate's answer was lowered, for bursts that outlast a stage
    # Where the true limit lies, in the users or requests per second of highest_met, which is inside it.
    limit_range: tuple[float, float] | None = None


class Verdict(Record):
    """The search's answer, or else the stage with the most tokens per second among those within the targets."""

    met: bool | None = None  # whether any stage met the slo; null without one
    best_stage: int | None = None
    load: Load | None = None
    output_tokens_per_s: float | None = None
    prompt_tokens_per_s: float | None = None
    requests_per_s: float | None = None
    uncertainty: float | None = None  # that of the best stage's throughput
    trusted: bool = False
    reasons: list[str] = []  # why it is not trusted
    notes: list[str] = []  # what else to know; these do not affect `trusted`
    search: SearchOutcome | None = None


class Result(Record):
    schema_version: Literal[1] = SCHEMA_VERSION
    run: Run
    stages: list[StageResult] = []
    verdict: Verdict = Field(default_factory=Verdict)

    @property
    def best(self) -> StageResult | None:
        return None if self.verdict.best_stage is None else self.stages[self.verdict.best_stage]
