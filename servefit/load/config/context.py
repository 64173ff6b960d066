"""What a stack adds to a result's `run`. It is stored with results, so its fields are a file format."""

from typing import Any

from servefit.load.result import Record, Result


class StackRecord(Record):
    name: str
    provider: str
    location: str | None = None
    config: dict[str, Any] = {}  # the servefit: keys as written, without secrets
    varied: list[str] = []  # the keys that `servefit run` set for this run


class FitRecord(Record):
    """The prediction. On a machine without GPUs, "per GPU" means in RAM."""

    weights_gib_per_gpu: float
    overhead_gib_per_gpu: float
    kv_gib_per_gpu: float
    total_gib_per_gpu: float
    kv_tokens: int  # of one replica
    conservative: bool


class ServerRecord(Record):
    model: str | None = None
    engine: str | None = None
    image: str | None = None
    command: list[str] = []
    machine: str | None = None
    gpu: str | None = None
    gpus_per_replica: int = 0
    nodes: int = 1  # all that are billed
    replicas: int = 1
    autoscaled: bool = False  # then `nodes`, `replicas` and the price are the most that can run
    min_replicas: int | None = None  # where it is autoscaled
    routing: str = "service"
    fit: FitRecord | None = None  # null where the fit was not checked


class PriceRecord(Record):
    """A price of the user's own has no region or date."""

    usd_hour: float  # of all the server's nodes together
    region: str = ""
    date: str = ""
    spot: bool = False
    purchase: str | None = None  # what the price is listed for; without it, `spot` tells
    unlisted_region: str = ""  # the stack's region, if that has no price of its own
    stands_for: str | None = None  # "reservation" or "flex-start", which are given the on-demand price

    @classmethod
    def of(cls, price: Any, nodes: int) -> "PriceRecord":
        """Returns the record of so many nodes at a price of the catalog."""
        return cls(
            **{key: getattr(price, key) for key in cls.model_fields} | {"usd_hour": price.usd_hour * nodes}
        )


class RunContext(Record):
    """All null for `servefit bench`."""

    settings_hash: str | None = None  # of the server's and the test's settings
    stack: StackRecord | None = None
    server: ServerRecord | None = None  # null for an endpoint
    price: PriceRecord | None = None

    @classmethod
    def of(cls, result: Result) -> "RunContext":
        return cls.model_validate(result.run.context)
