"""Plans a GpuPool that stands alone, on any cloud."""

from collections.abc import Mapping
from typing import Any, Required

import pulumi

from servefit.plan import Nodes, plan_nodes
from servefit.spec.clouds import CLOUD_OF

from .arguments import FitArgs, check_arguments, document_of, spec_of
from .part import refusing
from .planning import stack_for


class PoolArgs(FitArgs, total=False):
    """The keys of a stack file's `resource`. With a `preset` or `model`, the fit is checked first."""

    cluster_id: Required[pulumi.Input[str]]
    """The cloud's full id of the cluster."""
    location: Required[str]
    """The cluster's zone or region."""
    reservation: str
    zones: list[str]
    disk_size: str
    label_selector: dict[str, Any]
    taints: list[str]
    labels: dict[str, str]
    """For the cloud's resources. `label_selector` gives the nodes their Kubernetes labels."""
    ignore_quota: list[str]
    hf_token: str
    """Only for reading the config of a gated `model`."""


def plan_pool(name: str, args: Mapping[str, Any], declared: type, provider: str) -> Nodes:
    """Arguments that `declared` adds to PoolArgs are the cloud's own, and may be Outputs."""
    unplanned = declared.__annotations__.keys() - PoolArgs.__annotations__ | {"cluster_id"}
    # The cluster's id may not be known yet, and the plan needs only that the cluster is not the pool's to create.
    given = dict.fromkeys(CLOUD_OF[provider].existing_cluster_keys, "given")
    base = {"cluster": {"provider": provider, "existing": given}, "inference": {}}
    with refusing(f'the GpuPool "{name}"'):
        check_arguments(args, declared, unplanned)
        planned = {key: value for key, value in args.items() if key not in unplanned}
        spec = spec_of(document_of(planned, base, "resource", "inference", "cluster"))
        nodes = plan_nodes(spec, stack_for(f"{name}-pool", provider))
    for warning in nodes.warnings:
        pulumi.log.warn(str(warning))
    return nodes
