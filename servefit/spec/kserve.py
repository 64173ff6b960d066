"""`inference.kserve`: serving through an InferenceService."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from servefit.load.config.section import Duration, Section
from servefit.spec.kubernetes import Image, ImageTag, ObjectName, matching

MODELS = "/mnt/models"  # where KServe puts what `storageUri` names
LONGEST_TIMEOUT_S = 3600
_SCHEMES = ("gs", "s3", "hf", "pvc", "oci", "oci+native", "http", "https", "hdfs", "webhdfs", "file")
_OLD_MODES = {"rawdeployment": "Standard", "serverless": "Knative"}

Mode = Annotated[
    Literal["Standard", "Knative"], BeforeValidator(lambda mode: _OLD_MODES.get(str(mode).lower(), mode))
]
StorageUri = Annotated[
    str,
    matching(
        rf"(({'|'.join(_SCHEMES).replace('+', '[+]')})://|/)\S+",
        f"an absolute path, or a URI that starts with one of {', '.join(f'{each}://' for each in _SCHEMES)}",
    ),
]


class ModelFormat(Section):
    """A model format. You can also write it as `name[:version]`."""

    name: Annotated[str, matching(r"\w[-\w.]*", "a format such as vLLM or huggingface")]
    """The format's name."""
    version: Annotated[str, matching(r"\w[-\w.]*", "a version such as 1")] | None = None
    """The format's version."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return dict(zip(("name", "version"), value.strip().split(":", 1), strict=False))


class Canary(Section):
    """A second revision, in `Knative` mode. It inherits every setting not given here from the stable one."""

    traffic_percent: int = Field(ge=0, le=100)
    """The percentage of requests that go to the canary."""
    preset: str | None = Field(None, min_length=1)
    """The canary's model, from the catalog."""
    model: str | None = Field(None, min_length=1)
    """The canary's model, as a Hugging Face id or a folder."""
    revision: str | None = None
    """The branch, tag or commit of the canary's model."""
    storage_uri: StorageUri | None = None
    """Where KServe downloads the canary's weights from."""
    image: Image | None = None
    """The canary's image."""
    engine_version: ImageTag | None = None
    """The version of the canary's engine."""
    max_replicas: PositiveInt = 1
    """The canary's maximum number of replicas. The pool needs room for these as well as the stable ones."""

    @model_validator(mode="after")
    def _differs_from_the_stable_revision(self) -> Self:
        if self.preset and self.model:
            raise ValueError("give preset or model, not both")
        if not any(
            (self.preset, self.model, self.revision, self.storage_uri, self.image, self.engine_version)
        ):
            raise ValueError(
                "the canary needs its own preset, model, revision, storageUri, image or engineVersion"
            )
        return self


class KServe(Section):
    """Serve through a KServe InferenceService instead of a Deployment."""

    mode: Mode = "Standard"
    """`Standard` runs a Deployment. `Knative` adds scaling by requests, scaling to zero and canaries."""
    model_format: ModelFormat | None = None
    """Let a KServe runtime serve this format. Default: a custom container with the engine."""
    runtime: ObjectName | None = None
    """Your own KServe runtime for that format. The fit is then not checked. Default: KServe's runtime."""
    runtime_version: ImageTag | None = None
    """The tag of the runtime's image."""
    protocol_version: Literal["v1", "v2", "grpc-v1", "grpc-v2"] | None = None
    """The inference protocol that the runtime must support."""
    storage_uri: StorageUri | None = None
    """Weights that KServe downloads to `/mnt/models`. The fit is checked only for `hf://` plus the model's id."""
    min_replicas: int | None = Field(None, ge=0)
    """The minimum number of replicas. Only `Knative` mode allows 0.
    Default: 1 if another scaling key is set, otherwise `maxReplicas`."""
    max_replicas: PositiveInt | None = None
    """The maximum number of replicas. Default: as many as fit on `resource.count` nodes."""
    scale_metric: Literal["cpu", "memory", "concurrency", "rps"] | None = None
    """The metric to scale by. Default: `cpu` in `Standard` mode, `concurrency` in `Knative`."""
    scale_target: PositiveInt | None = None
    """The metric's average for each replica, above which one is added.
    For `cpu` and `memory`, it is a percentage of the pod's request."""
    container_concurrency: int | None = Field(None, ge=0, le=1000)
    """The maximum number of concurrent requests for one replica, in `Knative` mode. 0 means no limit."""
    timeout: Annotated[Duration, Field(ge=1, le=LONGEST_TIMEOUT_S)] | None = None
    """How long a request may take, in `Knative` mode. Default: Knative's 5m."""
    canary: Canary | None = None
    """A second revision that takes a share of the requests."""
