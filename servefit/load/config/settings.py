"""Everything that one run needs, as the plan or `servefit bench` hands it over. Pure.

Secrets are not here: they come from SERVEFIT_API_KEY, SERVEFIT_HEADERS and HF_TOKEN in the environment.
"""

from typing import Annotated, Any

from pydantic import Field

from .engines import ProtocolName
from .section import Duration, Section
from .workload import HttpUrl, Workload

MAX_WORKERS = 64
API_KEY_VARIABLE = "SERVEFIT_API_KEY"
HEADERS_VARIABLE = "SERVEFIT_HEADERS"
HF_TOKEN_VARIABLE = "HF_TOKEN"

Port = Annotated[int, Field(ge=1, le=65535)]


class Target(Section):
    """The server under test."""

    url: HttpUrl
    """Its address, with any path prefix. A closing /v1 may be given or left out."""
    protocol: ProtocolName = "openai-chat"
    """Its API, unless the workload names another."""
    model: str | None = None
    """The model's name in requests. Default: the first that /v1/models lists."""
    engine: str | None = None
    """What serves it, where known: vllm, sglang, tgi, triton or llama.cpp."""
    tokenizer: str | None = None
    """The tokenizer to use when the workload names none. If it cannot be had, lengths are approximate."""
    health_path: str | None = None
    """Wait until this path, taken from the host's root, answers 200. Default: do not wait."""
    metrics_url: HttpUrl | None = None
    """Its Prometheus metrics, sampled beside the load."""
    replica_metrics_urls: list[HttpUrl] = []
    """Those of each replica, in place of `metricsUrl`. On a cluster, the master finds the replicas itself."""


class RunSettings(Section):
    """One run."""

    target: Target
    workload: Workload
    workers: Annotated[int, Field(ge=0, le=MAX_WORKERS)] = 0
    """Worker processes to wait for. With 0, the master sends the requests itself."""
    ready_timeout: Duration = 1800.0
    """How long to wait for the server and the workers."""
    out: str | None = None
    """A folder, or a gs:// or az:// URL, for result.json and the records beside it."""
    bind_host: str = "127.0.0.1"
    """The address that the master's ports listen on."""
    web_port: Port | None = None
    """Locust's web page. Default: off, or a free port without `autostart`."""
    metrics_port: Port | None = None
    """The Prometheus endpoint. Default: off."""
    master_port: Port | None = None
    """Where workers join. Default: a free port."""
    context: dict[str, Any] = Field(default_factory=dict)
    """JSON that is merged into the result's `run`."""

    @property
    def protocol(self) -> ProtocolName:
        return self.workload.protocol or self.target.protocol
