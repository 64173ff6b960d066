"""Everything under the `servefit:` keys of a stack's config."""

from typing import Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from servefit.load.config.headers import parse_headers
from servefit.load.config.section import Duration, Section
from servefit.spec.catalog import CatalogAdditions
from servefit.spec.cluster import Cluster
from servefit.spec.inference import Inference
from servefit.spec.kubernetes import Labels, ObjectName, Pods
from servefit.spec.load_test import LoadTest
from servefit.spec.resource import Resource

SECRET_KEYS = ("hfToken", "apiKey", "headers")

GuardedField = Literal[
    "provider",
    "location",
    "existing",
    "network",
    "subnet",
    "privateNodes",
    "instanceType",
    "count",
    "spot",
    "reservation",
    "flexStart",
    "labelSelector",
    "zones",
    "diskSize",
    "existingPool",
    "preset",
    "model",
    "template",
    "endpoint",
]


class TokenSource(Section):
    """Where an existing Hugging Face token is stored. Set either `kubernetesSecret` or `secretManager`."""

    kubernetes_secret: ObjectName | None = None
    """A Secret in `cluster.namespace`."""
    key: str = "HF_TOKEN"
    """The token's key in that Secret."""
    secret_manager: str | None = None
    """A secret in Google Secret Manager, on `gke`."""
    version: str | None = None
    """The secret's version. It is required with `secretManager`."""

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if (self.kubernetes_secret is None) == (self.secret_manager is None):
            raise ValueError("give exactly one of kubernetesSecret and secretManager")
        if (self.secret_manager is None) != (self.version is None):
            raise ValueError("give both secretManager and version, as in {secretManager: hf, version: 1}")
        return self


class Spec(Section):
    """In a stack file, each of these keys takes the prefix `servefit:`."""

    cluster: Cluster = Cluster()
    """Where the stack runs."""
    resource: Resource = Resource()
    """The machines that serve the model."""
    inference: Inference
    """The model and its server."""
    load_test: LoadTest | None = None
    """The load test. Without it, the stack only serves the model."""
    pods: Pods = Pods()
    """Patches of the pods, for tolerations, security contexts, sidecars and the like."""
    labels: Labels = {}
    """Labels for every Kubernetes object and pod, and for every cloud resource that takes labels or tags."""
    catalog: CatalogAdditions | None = None
    """Your own presets, machines and prices."""
    max_hourly_usd: float | None = Field(None, gt=0)
    """Refuse a stack that could cost more than this many US dollars per hour, or whose price is unknown."""
    keep_for: Duration | None = None
    """Scale the server to zero this long after the test ends, so that its GPUs stop billing."""
    allow_changes: tuple[GuardedField, ...] = ()
    """Protected fields that may change on a deployed stack. Such a change can replace the GPU pool."""
    hf_token: SecretStr | None = None
    """A Hugging Face token. Set it with `pulumi config set --secret servefit:hfToken`."""
    hf_token_from: TokenSource | None = None
    """Read the Hugging Face token from a Kubernetes Secret or from Secret Manager."""
    api_key: SecretStr | None = None
    """The bearer token that an exposed server requires and the load test sends. Set it with
    `pulumi config set --secret servefit:apiKey`."""
    headers: SecretStr | None = None
    """HTTP headers that the load test sends, each on a line as `Name: value`. Set it with
    `pulumi config set --secret servefit:headers`."""

    @field_validator("headers")
    @classmethod
    def _are_headers(cls, given: SecretStr | None) -> SecretStr | None:
        parse_headers(given.get_secret_value() if given else "")
        return given
