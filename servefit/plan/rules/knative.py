"""The pod fields that Knative refuses until a feature flag allows them."""

from collections.abc import Iterable
from dataclasses import replace

from servefit.plan.patches.merge import merged
from servefit.plan.patches.patch import Patch
from servefit.plan.server.add_ons import AddOns
from servefit.problems import Diagnostics

_FLAGGED = (
    *("affinity", "dnsConfig", "dnsPolicy", "hostAliases", "initContainers", "nodeSelector"),
    *("priorityClassName", "runtimeClassName", "schedulerName", "securityContext"),
    *("shareProcessNamespace", "tolerations", "topologySpreadConstraints"),
)


def allow_patches(add_ons: AddOns, patches: Iterable[Patch], diagnostics: Diagnostics) -> AddOns:
    """Turns the flags on in a Knative that the stack installs, and names them for any other."""
    used = {key for patch in patches for key in patch.body.get("spec") or ()}
    names = ("init-containers" if key == "initContainers" else key.lower() for key in _FLAGGED if key in used)
    if not (flags := {f"kubernetes.podspec-{name}": "enabled" for name in names}):
        return add_ons
    steps = tuple(
        merged(step, {"spec": {"config": {"features": flags}}}, "")
        if isinstance(step, dict) and step["kind"] == "KnativeServing"
        else step
        for step in add_ons.steps
    )
    if not any(isinstance(step, dict) and step["kind"] == "KnativeServing" for step in steps):
        diagnostics.warn("pods", f"your Knative refuses the patched server unless it has {', '.join(flags)}.")
    return replace(add_ons, steps=steps)
