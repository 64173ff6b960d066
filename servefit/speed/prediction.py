"""The speed of one replica under a fixed number of users."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from servefit.speed.batching import Batching
from servefit.speed.replica import Replica
from servefit.speed.uncertainty import spread

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.traffic.stream import RequestMeans


@dataclass(frozen=True)
class Speed:
    """Each range is (lowest, highest). An embedder has no output tokens, and no time for one."""

    users: float
    running: float  # the other users wait in the queue
    requests_per_s: float
    requests_per_s_range: tuple[float, float]
    output_tokens_per_s: float
    output_tokens_per_s_range: tuple[float, float]
    tpot_ms: float
    tpot_ms_range: tuple[float, float]
    idle_ttft_ms: float  # on an idle server; under load it is longer
    uncertainties: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        figures = {name: _for_json(value) for name, value in vars(self).items()}
        figures["doubts"] = figures.pop("uncertainties")
        return figures


def _for_json(value: object) -> object:
    if isinstance(value, tuple):
        return [_for_json(each) for each in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value


def with_range(replica: Replica, means: "RequestMeans") -> tuple[Batching, Batching, Batching]:
    """Returns the server at the slow end of the range, as predicted, and at the fast end."""
    factor = spread(replica.uncertainties)
    return (
        Batching(replica, means, 1 / factor),
        Batching(replica, means),
        Batching(replica, means, factor),
    )


def predict(replica: Replica, means: "RequestMeans", users: float) -> Speed:
    """Returns the speed when each user sends a request as soon as their last one has ended."""
    servers = with_range(replica, means)
    slow, state, fast = (server.at(users) for server in servers)
    output = servers[1].output if replica.work.generates else 0
    return Speed(
        users=users,
        running=state.running,
        requests_per_s=state.requests_per_s,
        requests_per_s_range=(slow.requests_per_s, fast.requests_per_s),
        output_tokens_per_s=state.requests_per_s * output,
        output_tokens_per_s_range=(slow.requests_per_s * output, fast.requests_per_s * output),
        tpot_ms=state.tpot * 1000,
        tpot_ms_range=(fast.tpot * 1000, slow.tpot * 1000),
        idle_ttft_ms=servers[1].at(1).prefill * 1000,
        uncertainties=tuple(map(str, replica.uncertainties)),
    )
