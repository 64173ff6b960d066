"""Rejects the labels and patches that would break the fit, keep GPUs billing or expose a secret.

Whether a patched pod is otherwise valid is left to the API server.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from servefit.catalog import pod_room
from servefit.engines import ENGINES, Launcher
from servefit.fit.features import ANY_LENGTH
from servefit.fit.host import PROCESS_GIB, locked_gib
from servefit.load.config.keys import dig
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.loadtest.job import LoadJob
from servefit.plan.manifests import Manifest
from servefit.plan.patches.fields import DIRECTIVE
from servefit.plan.patches.patch import MAIN, Patch, patch_errors, patches_for
from servefit.plan.patches.workloads import containers_of, pods_in, quantities, requested
from servefit.plan.roles import ROLES, Role
from servefit.plan.secrets import PLACEHOLDER, is_secret
from servefit.plan.server.pod import RESERVED_KEYS
from servefit.plan.server.server import Server
from servefit.problems import Diagnostics, Problem
from servefit.spec.stack import Spec
from servefit.spec.units import GIB, to_number
from servefit.stackfile.errors import MAX_PROBLEMS

_RESERVED = re.compile("|".join([*RESERVED_KEYS, r"batch\.kubernetes\.io/.*|job-name|controller-uid"]))
_GPU = re.compile(r".*/.*(gpu|mig-).*", re.IGNORECASE)
_VISIBLE_DEVICES = re.compile("(CUDA|NVIDIA)_VISIBLE_DEVICES")
LEAST_MEMORY = 2**20  # less is a missing unit, or `m` (thousandths) for `Mi`

_FIT = "the fit was checked with it"
_NEEDS_API = "the master and `keepFor` call the Kubernetes API with it"
# The fields of a pod or of its first container that no patch may change, each with its cause and a suggestion.
_FIXED_FOR_SERVER = {
    "image": f"{_FIT}. Use `inference.image`",
    "command": f"{_FIT}. Use `inference.command`",
    "args": f"{_FIT}. Use `inference.extraArgs`",
    "resourceClaims": "the fit was checked for the GPUs of `inference.gpus`. Remove it",
}
_FIXED_FOR_TEST = {
    "image": "the test runs in it. Use `loadTest.image`",
    **dict.fromkeys(["command", "args"], "it starts the test. Use `loadTest.templatesPath`"),
    "restartPolicy": "the test and `keepFor` each need their own. Remove it",
    **dict.fromkeys(["serviceAccountName", "serviceAccount"], f"{_NEEDS_API}. Use `cluster.serviceAccount`"),
    "activeDeadlineSeconds": "it could end the test, or `keepFor` before it has acted. Remove it",
    "schedulingGates": "`keepFor` could not stop the GPUs while its pod waits. Remove it",
}
_FIXED: dict[Role, dict[str, str]] = {
    "server": _FIXED_FOR_SERVER,
    "router": {
        "image": "use `inference.routerImage`",
        "command": "it holds the routing and the key. Add flags under `args`",
        **dict.fromkeys(["serviceAccountName", "serviceAccount"], "it finds the replicas with it. Remove it"),
    },
    "loadTest": _FIXED_FOR_TEST,
    "keepFor": _FIXED_FOR_TEST,
}

Errors = Iterator[tuple[str, str]]  # each with its code and its message


def check_settings(spec: Spec, diagnostics: Diagnostics, deploying: bool) -> None:
    """Reports the errors that can be told without the objects."""
    diagnostics.problems += patch_errors(spec.pods)[:MAX_PROBLEMS]
    for patch in patches_for(spec.pods, *ROLES):
        for variable in (each for container in patch.containers for each in container.get("env") or ()):
            if is_secret(name := variable.get("name", ""), variable.get("value") or ""):
                message = (
                    f"{name} holds a token or a password, which would be stored as plain text. "
                    "Take it from a Secret with `valueFrom.secretKeyRef`."
                )
                diagnostics.error(patch.path, message, code="plain-secret")
    for path, section in (("inference", spec.inference), ("pods", spec.pods)):
        if PLACEHOLDER in section.model_dump_json():
            report = diagnostics.error if deploying else diagnostics.warn
            report(path, f"still holds {PLACEHOLDER}. Write the real value in its place.", code="placeholder")
    for key in filter(_RESERVED.fullmatch, spec.labels):
        message = f"{key} cannot be set: servefit or a controller relies on it. Remove it."
        diagnostics.error("labels", message, code="reserved-key")
    if spec.cluster.network_policy and spec.inference.expose:
        message = "would shut out the clients that `inference.expose` is for. Remove one of them."
        diagnostics.error("cluster.networkPolicy", message, code="key-conflict")
    if spec.cluster.network_policy and spec.inference.uses_knative:
        message = (
            "requests reach the server through Knative's gateway, which any pod in the cluster can use. "
            "To admit only the test, use `mode: Standard`."
        )
        diagnostics.warn("cluster.networkPolicy", message, code="policy-bypassed")


def check_objects(context: Context, compute: Compute | None, server: Server, job: LoadJob | None) -> None:
    """Reports the harm that the patches would do to the objects, which must not have been patched yet."""
    pods, by_role = context.spec.pods, dict(server.by_role)
    if job and patches_for(pods, "loadTest"):
        by_role["loadTest"], by_role["keepFor"] = job.objects("loadTest"), job.objects("keepFor")
    found: list[Problem] = []
    names: dict[str, set[str]] = {}  # of the containers that each patch meets
    for role, bodies in by_role.items():
        if patches := patches_for(pods, role):
            for body in bodies:
                for template in pods_in([body]):
                    found += _check_pod(template, body["kind"], role, patches, compute, names)
    for patch in () if found else patches_for(pods, *by_role):
        found += _unmatched(patch, names.get(patch.path, set()))
    context.diagnostics.problems += dict.fromkeys(found)  # several pods may have the same one


def _check_pod(
    original: Manifest,
    kind: str,
    role: Role,
    patches: Sequence[Patch],
    compute: Compute | None,
    names: dict[str, set[str]],
) -> list[Problem]:
    engine = ENGINES.get(compute.launch.engine) if compute else None
    template = original
    for patch in patches:
        before, template = template, patch.applied_to(template)
        names.setdefault(patch.path, set()).update(each["name"] for each in containers_of(before["spec"]))
        errors = list(_forbidden_changes(before, template, role, engine))
        if not errors and kind == "Job":
            errors += _endless_sidecars(before["spec"], template["spec"])
        if errors:
            return [Problem(patch.path, message, code=code) for code, message in errors]
    too_small = _no_room(original["spec"], template["spec"], compute) if compute and role == "server" else ()
    return [Problem(patches[-1].path, message, misfit=True, code=code) for code, message in too_small]


def _unmatched(patch: Patch, names: set[str]) -> list[Problem]:
    spec = patch.body.get("spec") or {}
    return [
        Problem(
            patch.path,
            f"no pod has a container named {each['name']}. To change one, name it {MAIN} (each pod's first) or "
            f"one of {', '.join(sorted(names))}. To add one, give its `image`.",
            code="unknown-container",
        )
        for each in patch.containers
        if names
        and ("image" not in each or DIRECTIVE in each)
        and each["name"] not in names
        and not (each["name"] == MAIN and each in (spec.get("containers") or ()))
    ]


def _forbidden_changes(before: Manifest, after: Manifest, role: Role, engine: Launcher | None) -> Errors:
    old, new = before["spec"], after.get("spec") or {}
    main = old["containers"][0]
    now: Manifest = next(iter(new.get("containers") or ()), {})
    if now.get("name") != main["name"]:
        message = f"removes the container {main['name']}, which the pod exists to run. Leave it in place."
        yield "patch-removes-part", message
        return
    for key, why in _FIXED[role].items():
        if (main.get(key), old.get(key)) != (now.get(key), new.get(key)):
            yield "patch-changes-fixed-field", f"cannot change `{key}`: {why}."
    for part in ("labels", "annotations"):
        was, is_now = (dig(each, "metadata", part) or {} for each in (before, after))
        for key in filter(_RESERVED.fullmatch, _changed(was, is_now)):
            cause = "servefit or a controller relies on it. Remove it."
            yield "reserved-key", f"cannot change {key} in `metadata.{part}`: {cause}"
    yield from (("patch-moves-pod", message) for message in _changed_placement(old, new))
    if _gpus(old) != _gpus(new):
        cause = "the fit and the price follow from `inference.gpus`."
        yield "patch-changes-gpus", f"cannot change the GPUs that a pod asks for: {cause}"
    yield from _removed_parts(main, now)
    if role == "server":
        yield from (("patch-changes-variable", each) for each in _changed_variables(main, now, engine))
    elif role == "router" and new.get("automountServiceAccountToken") is False:
        cause = "the router finds the replicas with it. Patch only `pods.server`."
        yield "patch-changes-fixed-field", f"cannot take away the service account's token: {cause}"
    elif role != "router":
        yield from (("patch-keeps-billing", message) for message in _threats_to_test(old, new, role))


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return sorted(key for key in {*old, *new} if old.get(key) != new.get(key))


def _removed_parts(old: Manifest, new: Manifest) -> Errors:
    # A key with nothing after it is null in YAML, so this is easily done by accident.
    for part, key in (("env", "name"), ("volumeMounts", "mountPath")):
        kept = [each.get(key) for each in new.get(part) or ()]
        if lost := [each[key] for each in old.get(part) or () if each[key] not in kept]:
            message = (
                f"removes {', '.join(lost)} from `{part}` of the container {old['name']}, which needs it. "
                f"A patch may add to `{part}` or change an item, but may not leave it empty or replace it."
            )
            yield "patch-removes-part", message


def _threats_to_test(old: Manifest, new: Manifest, role: Role) -> Iterator[str]:
    """Yields what the API server accepts, and the master or `keepFor` cannot work with."""
    main = new["containers"][0]
    if new.get("automountServiceAccountToken") is False and old.get("automountServiceAccountToken", True):
        yield f"cannot take away the service account's token: {_NEEDS_API}. Patch only `pods.server`."
    if 0 < to_number(limit := quantities(main, "limits").get("memory", 0)) < LEAST_MEMORY:
        yield f"the container {main['name']} is limited to {limit} bytes of memory. Use Mi or Gi, as in 512Mi."
    for key in ("livenessProbe", "startupProbe") if role == "keepFor" else ():
        if (main.get(key) or {}).keys() & {"httpGet", "tcpSocket", "grpc"}:
            yield (
                f"`{key}` would kill the container {main['name']}, which listens on no port, and the GPUs would "
                "go on billing. Use an `exec` probe, or patch only `pods.server`."
            )


def _endless_sidecars(before: Manifest, after: Manifest) -> Errors:
    known = [each["name"] for each in before["containers"]]
    for name in (each["name"] for each in after["containers"] if each["name"] not in known):
        remedy = "Put it under `initContainers`, with `restartPolicy: Always`."
        yield "patch-keeps-billing", f"the container {name} would keep the test's Job from ending. {remedy}"


def _changed_placement(old: Manifest, new: Manifest) -> Iterator[str]:
    selector = old.get("nodeSelector") or {}
    for key in filter(selector.__contains__, _changed(selector, new.get("nodeSelector") or {})):
        yield f"cannot change {key} in `nodeSelector`: it selects the nodes that were planned. Remove it."
    if selector and new.get("nodeName") != old.get("nodeName"):
        yield "cannot set `nodeName`: the pod must run on the nodes that were planned. Remove it."
    if any(each not in (new.get("tolerations") or ()) for each in old.get("tolerations") or ()):
        yield "cannot remove tolerations, only add them: the planned nodes need them."


def _gpus(pod: Manifest) -> dict[tuple[str, str, str], float]:
    return {
        (container["name"], part, name): to_number(count)
        for container in containers_of(pod)
        for part in ("limits", "requests")
        for name, count in quantities(container, part).items()
        if _GPU.fullmatch(name)
    }


def _changed_variables(old: Manifest, new: Manifest, engine: Launcher | None) -> Iterator[str]:
    before, after = ({each["name"]: each for each in one.get("env") or ()} for one in (old, new))
    for name in _changed(before, after):
        flag = engine and engine.flag_of_variable(name)
        if _VISIBLE_DEVICES.fullmatch(name):
            yield f"cannot change {name}: it decides which GPUs the server sees. Use `inference.gpus`."
        elif name == ANY_LENGTH:
            yield f"cannot change {name}: {_FIT}. Use `inference.env`."
        elif name == "STORAGE_URI":
            yield f"cannot change {name}: it names the weights. Use `inference.kserve.storageUri`."
        elif engine and flag and ((use := engine.role_of(flag)).key or use.code):
            yield f"cannot change {name}: the engine reads it as {flag}, which the keys of `inference` decide."


def _no_room(before: Manifest, after: Manifest, compute: Compute) -> Errors:
    """Yields an error where the patched server outgrows its node, or its model outgrows the container."""
    if machine := compute.machine:
        node = pod_room(machine, compute.disk_gib)
        rooms = {
            "cpu": (node.cpu, 1, "CPUs"),
            "memory": (node.memory_gib, GIB, "GiB of memory"),
        }
        if machine.cloud:  # the disks of other machines are not known
            rooms["ephemeral-storage"] = (node.disk_gib, GIB, "GiB of disk")
        for resource, (room, unit, units) in rooms.items():
            was, now = (requested(pod, resource) / unit for pod in (before, after))
            if now > max(was, most := room / compute.pods_per_node):
                message = (
                    f"the server's pod would request {now:.2f} {units}, and {machine.name} has {most:.2f} for each "
                    f"of its {compute.pods_per_node} pod(s). Ask for less, here or for the container `main`."
                )
                yield "pod-exceeds-node", message
    for resource, (needed, use) in _least_limits_gib(before, compute).items():
        was, now = (_limit_gib(pod, resource) for pod in (before, after))
        if now != was and 0 < now < needed:
            message = f"limits the server's {resource} to {now:.1f} GiB, and {use} {needed:.1f}. Raise it."
            yield "limit-too-low", message


def _least_limits_gib(pod: Manifest, compute: Compute) -> dict[str, tuple[float, str]]:
    """Returns the limits below which Kubernetes would kill the server, each with what takes the room."""
    least = {
        "ephemeral-storage": (requested(pod, "ephemeral-storage") / GIB, "its downloads and caches take")
    }
    if (verdict := compute.verdict) and not compute.gpus:
        budget = verdict.budget
        least["memory"] = budget.weights + budget.overhead + budget.needed, "without a GPU the model takes"
    elif compute.gpus:
        least["memory"] = max(locked_gib(verdict) if verdict else 0, PROCESS_GIB), "it needs at least"
    return least


def _limit_gib(pod: Manifest, resource: str) -> float:
    """Returns the tighter of the pod's and the server's limit, or zero if neither has one."""
    limits = (to_number(quantities(each, "limits").get(resource, 0)) for each in (pod, pod["containers"][0]))
    return min(filter(None, limits), default=0) / GIB
