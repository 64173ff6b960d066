"""The question that `choose` answers, and how a spec asks it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from servefit.catalog import Catalog, Machine, Model, Price, zones_with
from servefit.fit import EngineArgs
from servefit.fit.launch import AUTO
from servefit.fit.weights import as_loaded
from servefit.load.config.keys import KeyedText
from servefit.problems import InputError, Problem
from servefit.sizing.fleet import BatchJob, start_time
from servefit.spec.clouds import FLEX_START, ON_DEMAND, SELLERS, SPOT, Purchase
from servefit.speed import Unit

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.config.workload import Workload
    from servefit.load.traffic.stream import Traffic
    from servefit.spec.inference import Inference
    from servefit.spec.stack import Spec


@dataclass(frozen=True)
class SizingRequest:
    """What is served, what it must sustain, and what the user has fixed. None leaves a choice open."""

    model: Model
    launch: EngineArgs
    machines: Sequence[Machine]  # to choose among. A single one is taken even where that is a risk.
    min_gpus: int = 1
    location: str | None = None
    purchase: Purchase = ON_DEMAND

    traffic: "Traffic | None" = None  # without it no speed is predicted, and the price alone ranks
    loads: Mapping[Unit, float] = field(default_factory=dict)  # the highest to sustain, in each unit
    routing: str = "service"
    finalists: int = 1  # the kinds of GPU whose best machine is simulated, even where it cannot win
    rival_factor: float = math.inf  # once there is a rival, none that costs this many times the best
    most_usd: float = math.inf  # nor any that must cost more than this, for a month or for the job
    job: BatchJob | None = None  # the load is then the rate that meets its deadline, and its price ranks
    tunes_routing: bool = False  # these two let the ranking try other settings
    tunes_batches: bool = False

    nodes: int | None = None
    nodes_per_replica: int = 1  # the most that one may span
    prefers_one_node: bool = False  # for a load, replicas that span nodes rank last, whatever they cost
    replicas: int | None = None
    gpus: int | None = None  # these three are of each pod
    cpus: float = 0
    memory_gib: float = 0
    disk_gib: int | None = None  # of each node
    on_disk_gib: float | None = None  # what a pod keeps there, where that is not the model's weights

    @property
    def unit(self) -> Unit:
        """The unit that capacities are given in."""
        return "users" if set(self.loads) == {"users"} else "rate"

    def with_test(self, test: "Workload", loads: Mapping[Unit, float]) -> "SizingRequest":
        """Returns the request for a test's traffic. Raises InputError if the model cannot serve it."""
        from servefit.load.config.errors import RunFailed
        from servefit.load.config.protocols import unsupported_options
        from servefit.load.traffic.stream import traffic_of

        model, given = as_loaded(self.model, self.launch.features), self.launch.max_model_len
        if self.launch.features.pooling(model):
            test = test.model_copy(update={"protocol": "openai-embeddings"})
            if unsupported := unsupported_options(test, "openai-embeddings", None):
                raise InputError(
                    *(Problem(f"loadTest.{key}", why, code="unsupported-option") for key, why in unsupported)
                )
        if test.best_of > 1:
            message = "nothing is predicted for several sequences in a request. Remove it."
            raise InputError.at("loadTest.bestOf", message, code="not-predicted")
        try:
            traffic = traffic_of(test, Path(test.prompts.file).expanduser() if test.prompts.file else None)
        except RunFailed as failure:
            raise InputError.at("loadTest.prompts.file", failure.cause, code="unreadable-prompts") from None
        if given and given != AUTO:
            context, limit, remedy = given, "{maxModelLen}", "Shorten it, or raise that limit"
        else:
            context, limit, remedy = model.max_context, "the model's context", "Shorten it"
        if traffic.longest > context:
            message = f"a request has {traffic.longest:,} tokens with its output, but {limit} is {context:,}. {remedy}."
            raise InputError.at(
                f"loadTest.prompts.{'file' if traffic.size else 'promptTokens'}",
                KeyedText(message),
                code="request-too-long",
            )
        return replace(
            self,
            traffic=traffic,
            loads=loads or {unit: peak.amount for unit, peak in peaks_of(traffic).items()},
        )

    def with_job(self, job: BatchJob) -> "SizingRequest":
        """Returns the request for the rate that meets the deadline. Raises InputError if none does."""
        rate = job.rate(start_time(self.model.weights_gib), self.purchase == SPOT)
        return replace(self, job=job, loads={"rate": rate})

    def without_traffic(self) -> "SizingRequest":
        return replace(self, traffic=None, loads={}, job=None)

    def price_of(self, machine: Machine) -> Price | None:
        return machine.price_in(self.location, self.purchase)


class Peak(NamedTuple):
    amount: float
    path: str  # of the stage that asks for it


def request_for(
    spec: "Spec",
    catalog: Catalog,
    model: Model,
    launch: EngineArgs,
    min_gpus: int = 1,
    traffic: "Traffic | None" = None,
) -> SizingRequest:
    """Returns a stack's request: among the machines of its location, for its nodes and its test's stages."""
    from servefit.spec.units import GIB, to_number

    resource, inference, cluster = spec.resource, spec.inference, spec.cluster
    loads = {unit: peak.amount for unit, peak in peaks_of(traffic).items()} if traffic else {}
    may_span = not inference.kserve and resource.purchase != FLEX_START
    places = resource.zones or ([cluster.location] if cluster.location else [])
    return SizingRequest(
        model,
        launch,
        machines_for(catalog, cluster.cloud, resource.purchase, places),
        min_gpus,
        location=cluster.location,
        purchase=resource.purchase,
        traffic=traffic,
        loads=loads,
        routing=inference.routing,
        nodes=resource.count,
        nodes_per_replica=(resource.nodes_per_replica or resource.count) if may_span else 1,
        prefers_one_node=not resource.nodes_per_replica,
        replicas=replicas_asked(inference),
        gpus=inference.gpus,
        cpus=to_number(inference.cpu) if inference.cpu else 0,
        memory_gib=to_number(inference.memory) / GIB if inference.memory else 0,
        disk_gib=math.ceil(to_number(resource.disk_size) / GIB) if resource.disk_size else None,
    )


def machines_for(
    catalog: Catalog, cloud: str | None = None, purchase: Purchase = ON_DEMAND, places: Sequence[str] = ()
) -> list[Machine]:
    """Returns those that servefit may choose unasked. Arm machines are left out, since their images differ."""
    return [
        machine
        for machine in catalog.machines.values()
        if cloud in (None, machine.cloud) and machine.is_suggested and not machine.arm
        if machine.is_sold(purchase) and all(is_offered(machine, place) for place in places)
    ]


def is_offered(machine: Machine, place: str) -> bool:
    """Says whether a zone or region has the machine. One whose zones are unknown counts as offered."""
    zones = zones_with(machine)
    return not zones or any(f"{zone}-".startswith(f"{place}-") for zone in zones)


def cloud_at(catalog: Catalog, location: str) -> str | None:
    """Returns the cloud that is known to have this region or zone."""
    for machine in catalog.machines.values():
        if machine.cloud and machine.is_listed:
            price, region = machine.price_in(location), SELLERS[machine.cloud].region_of(location)
            if (price and price.region == region) or (zones_with(machine) and is_offered(machine, location)):
                return machine.cloud
    return None


def replicas_asked(inference: "Inference") -> int | None:
    """Returns the most replicas that run, with any canaries, or None for as many as the nodes hold."""
    kserve = inference.kserve
    stable = inference.replicas or (kserve.max_replicas if kserve else None)
    return stable and stable + (kserve.canary.max_replicas if kserve and kserve.canary else 0)


def peaks_of(traffic: "Traffic") -> dict[Unit, Peak]:
    """Returns the highest load that a test asks for, in each unit that it uses."""
    return dict(sorted(_levels(traffic), key=lambda level: level[1].amount))


def _levels(traffic: "Traffic") -> Iterator[tuple[Unit, Peak]]:
    from servefit.load.config.workload import LEAST_WINDOW_S

    test = traffic.workload
    if not test.autostart:
        return
    for index, stage in enumerate(test.stages):
        path = f"loadTest.stages[{index}]"
        if stage.users:
            yield "users", Peak(stage.users, path)
        elif stage.rate:
            yield "rate", Peak(stage.rate, path)
        elif stage.replay and traffic.peak_rate and not stage.duration:  # a part may miss the trace's peak
            spread_out = traffic.size * traffic.means.turns / LEAST_WINDOW_S  # a short burst only queues
            yield "rate", Peak(min(traffic.peak_rate * traffic.means.turns * stage.replay, spread_out), path)
    if test.search:
        yield test.search.by, Peak(test.search.min, "loadTest.search.min")
