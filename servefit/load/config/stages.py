"""Levels of load: those that the user lists, and the search that chooses its own. Pure."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..result import Load
from .keys import KeyedText
from .section import Duration, Section

MAX_STAGES = 40
MAX_USERS = 10_000
MAX_RATE = 10_000
MAX_REQUESTS = 10_000_000
COUNTED_STAGE_LIMIT_S = 3600.0
WINDOW_CAP_S = 300.0  # of a stage that has no duration and no number of requests

PositiveDuration = Annotated[Duration, Field(gt=0)]


class Stage(Section):
    """One level of load, held for a time or a number of requests."""

    users: Annotated[int, Field(ge=1, le=MAX_USERS)] | None = None
    """Closed loop: this many users, each sending its next request when the last one ends."""
    rate: Annotated[float, Field(ge=0.001, le=MAX_RATE)] | None = None
    """Open loop: requests per second, however slow the replies are."""
    replay: Annotated[float, Field(ge=0.001, le=1_000_000)] | None = None
    """Send the prompt file once, at its own times and this speed: 2 is twice as fast. `duration` cuts it short."""
    duration: PositiveDuration | None = None
    """How long to send requests, after the warm-up. Default: 30s, and up to 5m for enough samples."""
    requests: Annotated[int, Field(ge=1, le=MAX_REQUESTS)] | None = None
    """How many to send, over all users and workers. Without `duration`, users get an hour for them."""
    spawn_rate: Annotated[float, Field(gt=0)] | None = None
    """Users started per second. Default: within 5s in an automatic warm-up, else all at once."""
    arrivals: Literal["poisson", "constant"] | None = None
    """How requests are spaced at a `rate`. Default: poisson."""
    warmup: Duration | None = None
    """This stage's own warm-up."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.users, self.rate, self.replay].count(None) != 2:
            raise ValueError(
                KeyedText(
                    "give either {users} (a closed loop) or {rate} (an open loop), or {replay} for a trace"
                )
            )
        if self.replay and (self.requests or self.spawn_rate or self.arrivals):
            raise ValueError(
                KeyedText("a replay follows its trace, so it takes no {requests}, {spawnRate} or {arrivals}")
            )
        if self.spawn_rate and self.rate:
            raise ValueError(KeyedText("{spawnRate} goes with {users}, not with {rate}"))
        if self.arrivals and self.users:
            raise ValueError(KeyedText("{arrivals} goes with {rate}, not with {users}"))
        return self

    @property
    def load(self) -> Load:
        if self.replay:
            return Load(replay=self.replay)
        return (
            Load(rate=self.rate, arrivals=self.arrivals or "poisson") if self.rate else Load(users=self.users)
        )

    @property
    def runs_until_sure(self) -> bool:
        return self.duration is None and self.requests is None and self.replay is None

    @property
    def sending_limit_s(self) -> float:
        """The longest that the stage sends requests for, after its warm-up."""
        if self.runs_until_sure:
            return WINDOW_CAP_S
        paced = 2 * self.requests / self.rate if self.requests and self.rate else 0
        return self.duration or COUNTED_STAGE_LIMIT_S + paced


class Search(Section):
    """Stages chosen one by one, to find the highest load that meets the `slo`."""

    by: Literal["users", "rate"] = "users"
    """What to vary: users, or requests per second."""
    min: Annotated[float, Field(ge=0.001)] = 1
    """The lowest load to try, and the first."""
    max: Annotated[float, Field(le=MAX_USERS)] = 256
    """The highest load to try."""
    duration: PositiveDuration | None = None
    """Length of each stage. Default: short probes, then 30s to 5m for the answer."""
    arrivals: Literal["poisson", "constant"] | None = None
    """How requests are spaced when searching by rate. Default: poisson."""
    precision: Annotated[float, Field(ge=0.01, le=1)] = 0.1
    """Stop when the lowest load that failed is within this share of the highest that passed."""
    max_stages: Annotated[int, Field(ge=2, le=MAX_STAGES)] = 12
    """Stop after this many stages, probes included."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max")
        if self.by == "users" and (self.min % 1 or self.max % 1 or self.arrivals):
            raise ValueError(
                "a search by users takes whole numbers and no arrivals; did you mean `by: rate`?"
            )
        return self

    def stage(self, load: float) -> Stage:
        return Stage.model_validate(
            {self.by: load, "duration": self.duration and f"{self.duration:f}s", "arrivals": self.arrivals}
        )
