"""`servefit:resource`: the machines that serve the model."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from servefit.load.config.section import Section
from servefit.spec.cluster import Location
from servefit.spec.kubernetes import LabelSelector, Taint
from servefit.spec.units import Size

MAX_NODES = 1000


class Resource(Section):
    """The machines that serve the model."""

    instance_type: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = "auto"
    """A machine type from the catalog, or `auto` for the cloud's cheapest machine that fits the model
    and is predicted to meet the test's targets."""
    count: int = Field(1, ge=1, le=MAX_NODES)
    """The number of nodes. Nodes that one replica does not need run more replicas."""
    nodes_per_replica: int | None = Field(None, ge=1, le=MAX_NODES)
    """The most nodes that one replica may span. Default: `count`; a machine that is chosen for a load
    spans nodes only if none manages on one."""
    spot: bool = False
    """Use spot machines, which cost less but can be reclaimed by the cloud at any time."""
    reservation: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    """Take the nodes from your reservation. On `gke`, give its name, or `projects/OWNER/reservations/NAME` for
    a shared one. On `aks`, give the id of a capacity reservation group."""
    flex_start: bool = False
    """Use GKE's flex-start machines, which you wait for in a queue and keep for up to seven days."""
    label_selector: LabelSelector = LabelSelector()
    """Labels that the server's nodes must have. The nodes of a new pool get these labels."""
    taints: tuple[Taint, ...] = ()
    """Additional taints for the nodes of a new pool. The server tolerates them."""
    zones: tuple[Location, ...] = ()
    """The zones in which a new pool's nodes are created."""
    disk_size: Size | None = None
    """The size of each node's disk. Default: enough for the image and the weights."""
    existing_pool: str | None = None
    """Use this pool of `cluster.existing` instead of creating one. Set `instanceType` to its machine type."""

    @model_validator(mode="after")
    def _is_bought_one_way(self) -> Self:
        ways = {"spot": self.spot, "reservation": self.reservation, "flexStart": self.flex_start}
        if len(given := [key for key, value in ways.items() if value]) > 1:
            raise ValueError(f"{' and '.join(given)} are different ways to buy a machine; keep one of them")
        return self

    @property
    def is_auto(self) -> bool:
        return self.instance_type.lower() == "auto"

    @property
    def purchase(self) -> str:
        """The purchase option, as the catalog names it."""
        ways = {"spot": self.spot, "reservation": self.reservation, "flex-start": self.flex_start}
        return next((name for name, value in ways.items() if value), "on-demand")
