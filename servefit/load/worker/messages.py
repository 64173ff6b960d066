"""What the master and its workers say to each other, through Locust's messages. Pure."""

from typing import NamedTuple

from pydantic import BaseModel

from ..config.engines import ProtocolName
from ..config.stages import Stage
from ..config.workload import Workload
from ..protocols.call import Options
from ..traffic.rows import PromptPool
from .histogram import Packed

HELLO, PREPARED, REPORT = "servefit_hello", "servefit_prepared", "servefit_report"  # to the master
SETUP, COMMAND, HALT = "servefit_setup", "servefit_command", "servefit_halt"  # to a worker
WINDOW = "servefit_window"  # to a worker: when the warm-up ends, and when the stage stops sending
HAND_OVER = "servefit_hand_over"  # to a worker: end the stage now, and keep its load on for the next
UNFINISHED = "unfinished"
MANUAL_STAGE = -1  # the users that Locust's web page drives


class Setup(BaseModel):
    url: str
    protocol: ProtocolName
    options: Options
    workload: Workload
    pool: PromptPool
    seed: int
    has_tokenizer: bool  # the master's, for replies that come with no count


class StageCommand(BaseModel):
    index: int
    stage: Stage
    worker: int
    workers: int
    stop_timeout: float | None = None  # in place of the workload's
    pattern: list[float] = []  # one round of random arrivals, as shares of the round
    takes_over: bool = False  # the last stage's load is still on


class Row(NamedTuple):
    """One request. `sent` and `intended` are seconds since the stage began, the other times since `sent`.

    A request that the last stage handed over was sent at a negative time.
    """

    sent: float
    latency: float
    intended: float | None = None
    warmup: bool = False
    at_end: bool = False  # in flight when the stage stopped sending
    cause: str | None = None  # of its failure, or UNFINISHED
    detail: str = ""  # of its failure, or what cut it off
    ttft: float | None = None
    first_answer: float | None = None
    first_tokens: int = 1  # how many the server had made when the first output arrived
    last_token: float | None = None
    gap: float | None = None  # at the percentile that the slo limits
    share: float = 1.0  # of its output that arrived inside the stage's window
    asked_tokens: int = 0
    prompt_tokens: int = 0
    cached_tokens: int | None = None
    output_tokens: int = 0
    text: str | None = None  # for the master to count, where the server did not
    resent: int = 0  # times that it was sent again because its connection closed without a reply
    buffered: bool = False  # its tokens were not seen as they were made, so its per-token times are unknown
    sent_tokens: int = 0  # of its prompt, by the generator's count
    unanswered: bool = False  # it ended while the model was still reasoning
    may_stop_early: bool = False  # the request let the model end its reply
    sequences: int = 1  # its output tokens are those of so many replies, of which the first was timed
    turn: int = 0  # in its conversation, from 1; 0 for a request that stands alone
    turns_left: int = 0
    streaming: bool = False  # tokens were still coming when it was cut off
    odd_usage: bool = False  # the server's token counts did not add up in any known way

    @property
    def end(self) -> float:
        return self.sent + self.latency

    @property
    def due(self) -> float:
        return self.sent if self.intended is None else self.intended

    def counted_from(self, opens: float) -> "Row":
        """Returns the row, which is of the warm-up only if its wait or its failure ended before the window."""
        answered = self.end if self.ttft is None else self.sent + self.ttft
        return self._replace(warmup=False) if self.warmup and answered >= opens else self

    def handed_over(self, at: float) -> "Row":
        """Returns the row of a request that ended before the next stage began, by that stage's clock."""
        intended = None if self.intended is None else self.intended - at
        return self._replace(sent=self.sent - at, intended=intended, warmup=True, share=0.0)

    @property
    def tpot(self) -> float | None:
        """Unknown for a reply that came in one piece."""
        decoding = (self.last_token or 0) - (self.ttft or 0)
        tokens = self.output_tokens / self.sequences - self.first_tokens
        return decoding / tokens if decoding > 0 and tokens > 0 and not self.buffered else None


class Report(NamedTuple):
    """A worker's news since its last report."""

    stage: int
    rows: list[Row]
    gaps: Packed
    loop_lags: Packed
    in_flight: int
    elapsed_s: float
    cpu_s: float  # since the stage began
    memory_mb: float
    stopped_sending_at: float | None = None  # only in the last report
    fell_behind: bool = False  # some requests that were due were never sent
    notes: tuple[str, ...] = ()  # for the verdict


def window_includes_drain(stage: Stage, streamed: bool, opens: float) -> bool:
    """Throughput is cut off at a stage's end if that end is fixed, and what is cut off can be told.

    Tokens tell it by their arrival times. Without them, what runs in from a warm-up makes up for it.
    """
    return bool(stage.requests or stage.replay) or not (streamed or opens)
