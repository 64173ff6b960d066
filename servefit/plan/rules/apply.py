"""Gives the objects of each role their labels, pod patches and network policy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from servefit.plan.context import Context
from servefit.plan.manifests import Manifest, Placement, manifest
from servefit.plan.names import digest
from servefit.plan.patches.patch import merged, patched, patches_for
from servefit.plan.patches.workloads import containers_of, labelled, pods_in, with_own_labels, with_pods
from servefit.plan.roles import ROLES, Role
from servefit.plan.server.add_ons import AddOnPlan
from servefit.plan.server.replicas import scrapers_namespaces
from servefit.plan.server.server import Server
from servefit.spec.stack import Spec

RULES_LABEL = "servefit.dev/rules"
# Where Knative's activator, its autoscaler and its usual gateways run.
KNATIVE_NAMESPACES = ["knative-serving", "kourier-system", "istio-system"]
# The pod fields that Knative rejects until a feature flag allows them.
KNATIVE_FLAGGED = (
    *("affinity", "dnsConfig", "dnsPolicy", "hostAliases", "initContainers", "nodeSelector"),
    *("priorityClassName", "runtimeClassName", "schedulerName", "securityContext"),
    *("shareProcessNamespace", "tolerations", "topologySpreadConstraints"),
)


def marked_placement(context: Context, placement: Placement) -> Placement:
    """Adds a digest of the patches and labels, so that changing them makes a new revision of the server."""
    patches = [patch.body for patch in patches_for(context.spec.pods, "server")]
    labels = context.spec.labels if context.stack.server_labels is None else context.stack.server_labels
    if not patches and not labels:
        return placement
    return replace(placement, labels={**placement.labels, RULES_LABEL: digest([patches, labels])})


def marked_for_test(spec: Spec, server: Server) -> Server:
    """Adds what changes the Job's pods to the server's revision, since such a change runs the test again."""
    patches = [patch.body for patch in patches_for(spec.pods, "loadTest")]
    rules = [patches, spec.labels, spec.cluster.network_policy]
    return replace(server, revision=digest([server.revision, rules])) if any(rules) else server


def finished(
    spec: Spec, namespace: str, names: Mapping[Role, str], role: Role, bodies: Sequence[Manifest]
) -> tuple[Manifest, ...]:
    """Returns one role's objects as they are deployed. `names` has the value of each role's label."""
    if bodies and spec.cluster.network_policy:
        own = {ROLES[role].label: names[role]}
        bodies = [with_pods(body, lambda pod: with_own_labels(pod, own)) for body in bodies]
        bodies = [*bodies, _network_policy(spec, namespace, names, role)]
    patches = patches_for(spec.pods, role)
    bodies = [with_pods(labelled(body, spec.labels), lambda pod: patched(pod, patches)) for body in bodies]
    for body in bodies:
        if patches and body["kind"] == "Job" and pods_in([body]):
            _ignore_sidecars_exits(body["spec"])
    return tuple(bodies)


def finished_server(context: Context, server: Server) -> Server:
    names: dict[Role, str] = dict.fromkeys(server.by_role, context.server_name)
    names["loadTest"] = context.load_name
    by_role = {
        role: finished(context.spec, context.namespace, names, role, bodies)
        for role, bodies in server.by_role.items()
    }
    return replace(server, by_role=by_role)


def _ignore_sidecars_exits(job: Manifest) -> None:
    """Ties the failure rules to the master, since a sidecar ends with the code of a killed pod."""
    main, *others = containers_of(job["template"]["spec"])
    for rule in (job.get("podFailurePolicy") or {}).get("rules", ()) if others else ():
        if "onExitCodes" in rule:
            rule["onExitCodes"].setdefault("containerName", main["name"])


def _network_policy(spec: Spec, namespace: str, names: Mapping[Role, str], role: Role) -> Manifest:
    """Returns the policy that limits a role's incoming traffic. Outgoing traffic is left alone."""

    def pods(of: Role) -> Manifest:
        return {"podSelector": {"matchLabels": {ROLES[of].label: names[of]}}}

    peers = [pods(each) for each in ROLES[role].admits if each in names]
    namespaces = [*scrapers_namespaces(spec), *(KNATIVE_NAMESPACES if spec.inference.uses_knative else ())]
    if role == "server" and namespaces:
        named = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
        peers.append({"namespaceSelector": {"matchExpressions": [named]}})
    # A rule with no peers would admit everyone.
    body = pods(role) | {"policyTypes": ["Ingress"]} | ({"ingress": [{"from": peers}]} if peers else {})
    metadata = {"name": names[role] + ROLES[role].policy_suffix, "namespace": namespace}
    return manifest("networking.k8s.io/v1", "NetworkPolicy", metadata, spec=body)


def finished_add_ons(context: Context, add_ons: AddOnPlan) -> AddOnPlan:
    """Labels the add-ons' objects, and lets a Knative that the stack installs accept the patched server."""
    spec = context.spec
    steps = [labelled(step, spec.labels) if isinstance(step, dict) else step for step in add_ons.steps]
    used = {key for patch in patches_for(spec.pods, "server") for key in patch.body.get("spec") or ()}
    fields = (key.replace("initC", "init-c").lower() for key in KNATIVE_FLAGGED if key in used)
    flags = {f"kubernetes.podspec-{name}": "enabled" for name in fields}
    if flags and spec.inference.uses_knative:
        for index, step in enumerate(steps):
            if isinstance(step, dict) and step["kind"] == "KnativeServing":
                steps[index] = merged(step, {"spec": {"config": {"features": flags}}}, "")
                break
        else:
            message = f"your Knative refuses the patched server unless it has {', '.join(flags)}."
            context.diagnostics.warn("pods", message, code="knative-flags")
    return replace(add_ons, steps=tuple(steps))
