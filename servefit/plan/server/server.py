"""The server under test: pods on a cluster, or an endpoint that exists."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from servefit.engines import ENGINES
from servefit.load.config.cluster import Switch, Watch
from servefit.load.config.context import FitRecord, ServerRecord
from servefit.load.config.settings import Target
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.manifests import Manifest
from servefit.plan.model.source import Source
from servefit.plan.names import digest
from servefit.plan.roles import Role
from servefit.plan.secrets import PodSecrets
from servefit.plan.server.weights import BucketAccess
from servefit.problems import Diagnostics
from servefit.spec.cluster import AddOn
from servefit.spec.stack import Spec


@dataclass(frozen=True)
class Process:
    """A process on this computer, and the address that answers once it is ready."""

    name: str  # of its pid file and log
    revision: str  # it is started again when this changes
    command: tuple[str, ...]
    ready_url: str
    ready_s: float
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # written first, by path
    needs: tuple[str, ...] = ()  # files that must exist


@dataclass(frozen=True)
class Server:
    target: Target
    revision: str  # changes when the server does
    ready_s: int = 0
    record: ServerRecord | None = None  # None for an endpoint
    embedder: bool = False  # it answers /v1/embeddings, and generates no text
    process: Process | None = None  # the one that clients call
    replica_processes: tuple[Process, ...] = ()  # where that one is a router
    by_role: Mapping[Role, tuple[Manifest, ...]] = field(default_factory=dict)
    secrets: PodSecrets | None = None
    weights: BucketAccess | None = None  # where the stack lets it into a bucket
    watch: Watch | None = None
    switch: Switch | None = None
    add_ons: tuple[AddOn, ...] = ()  # those that it needs
    engine_image: str | None = None
    replace_on: tuple[str, ...] = ()  # fields of `workload` that cannot change in place
    notes: tuple[str, ...] = ()
    remembered: dict[str, Any] = field(default_factory=dict)  # comes back as `Deployed.server`
    stable_revision: str | None = None  # where a canary may join it later

    @property
    def objects(self) -> tuple[Manifest, ...]:
        return tuple(body for bodies in self.by_role.values() for body in bodies)

    @property
    def workload(self) -> Manifest:
        """The Deployment, LeaderWorkerSet or InferenceService that runs the engine's pods."""
        return self.by_role["server"][0]


def plan_endpoint(spec: Spec, diagnostics: Diagnostics, url: str) -> Server | None:
    inference = spec.inference
    if not spec.load_test:
        diagnostics.error(
            "loadTest",
            "an `endpoint` is only tested, so this stack would do nothing. Add one.",
            code="missing-value",
        )
    if "@" in url or "?" in url:
        message = (
            "a login or a query in the address would be stored in plain text. Set `servefit:apiKey` instead."
        )
        diagnostics.error("inference.endpoint", message, code="plain-secret")
        return None
    try:
        target = Target(
            url=url,
            model=inference.served_model_name,
            engine=inference.engine,
            health_path=inference.health_path,
        )
    except ValidationError:
        diagnostics.error(
            "inference.endpoint",
            "give an http:// or https:// address, as in http://vllm:8000.",
            code="invalid-value",
        )
        return None
    return Server(target, digest(target.model_dump()))


def target_of(
    context: Context, source: Source, compute: Compute, url: str, health_path: str | None, replicas: int
) -> Target:
    inference = context.spec.inference
    if inference.template or inference.command:
        name, model = inference.engine, inference.served_model_name
    else:
        name = compute.launch.engine
        served_name = inference.served_model_name or source.served_name or context.server_name
        model = inference.triton.model_name if inference.triton else served_name
    engine = ENGINES[name] if name else None
    origin, metrics_path = "/".join(url.split("/")[:3]), engine.metrics_path if engine else None
    return Target(
        url=url,
        protocol=engine.protocol if engine else "openai-completions",
        model=model,
        engine=name,
        tokenizer=None if inference.gguf else source.hub_id,
        health_path=health_path,
        # Behind a Service, each poll could reach another replica.
        metrics_url=origin + metrics_path if metrics_path and replicas == 1 else None,
    )


def record_of(source: Source, compute: Compute, replicas: int, checked: bool = True) -> ServerRecord:
    verdict, machine = compute.verdict, compute.machine
    fit = None
    if verdict and checked:
        fit = FitRecord(**{name: getattr(verdict, name) for name in FitRecord.model_fields})
    return ServerRecord(
        model=source.name,
        engine=compute.launch.engine if source.name else None,
        machine=None if compute.instance_type == "auto" else compute.instance_type,
        gpu=machine.gpu.name if machine and machine.gpu else None,
        gpus_per_replica=compute.gpus * compute.nodes_per_replica,
        nodes=min(compute.count, compute.nodes_for(replicas)),
        replicas=replicas,
        fit=fit,
    )
