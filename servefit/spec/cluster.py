"""`servefit:cluster`: where the stack runs."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import StringConstraints, model_validator

from servefit.load.config.section import Section
from servefit.spec.clouds import CLOUD_OF
from servefit.spec.kubernetes import DnsLabel, ObjectName

if TYPE_CHECKING:  # a type checker cannot read the choices from a table
    Provider = str
else:
    Provider = Literal["local", "kubernetes", *CLOUD_OF]
AddOn = Literal["cert-manager", "kserve", "knative", "leaderworkerset", "keda"]
Location = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]


class ExistingCluster(Section):
    """A cluster of yours, or just its name."""

    name: str
    """The cluster's name."""
    resource_group: str | None = None
    """Its resource group, on AKS."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class Cluster(Section):
    """Where the stack runs."""

    provider: Provider = "local"
    """`gke` and `aks` create GPUs; `kubernetes` uses a kubeconfig; `local` runs processes on this computer."""
    location: Location | None = None
    """A GCP zone or region, or an Azure region. Required on `gke` and `aks`."""
    existing: ExistingCluster | None = None
    """Use this GKE or AKS cluster instead of creating one. `destroy` leaves it standing."""
    network: str | None = None
    """An existing VPC network for a new GKE cluster."""
    subnet: str | None = None
    """An existing subnet for a new cluster: its name on GCP, its resource id on Azure."""
    private_nodes: bool | None = None
    """Whether the nodes of a new cluster have only private addresses. Default: true."""
    cpu_instance_type: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    """The machine type for system pods and Locust. Default: e2-standard-4 or Standard_D4s_v5."""
    ignore_quota: tuple[str, ...] = ()
    """Names of quotas whose shortfall is only a warning. Use this if servefit misreads a quota."""
    kubeconfig: str | None = None
    """Path of the kubeconfig for `kubernetes`. Default: `$KUBECONFIG`, else `~/.kube/config`."""
    context: str | None = None
    """The kubeconfig's context. Default: the current one."""
    namespace: DnsLabel | None = None
    """An existing namespace to deploy into. Default: a new one, named after the stack."""
    service_account: ObjectName | None = None
    """An existing service account in that namespace for the load test. Default: a new one."""
    network_policy: bool = False
    """Add NetworkPolicies that admit only the test's own traffic to the server and to Locust."""
    install: tuple[AddOn, ...] | None = None
    """Add-ons to install. Default: those needed on a new cluster, none on yours."""

    @property
    def is_local(self) -> bool:
        return self.provider == "local"

    @property
    def cloud(self) -> str | None:
        return CLOUD_OF[self.provider].name if self.provider in CLOUD_OF else None

    @property
    def is_new(self) -> bool:
        return bool(self.cloud) and not self.existing
