"""What a patch may not change: whatever the fit checked, and whatever the test and `keepFor` rely on."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter, ValidationError

from servefit.engines import Launcher
from servefit.fit.features import ANY_LENGTH
from servefit.plan.manifests import Manifest
from servefit.plan.patches.fields import DIRECTIVE, faults
from servefit.plan.patches.patch import Patch, Role
from servefit.plan.patches.requests import amount, containers_of, quantities
from servefit.plan.plain_secrets import is_secret
from servefit.plan.server import identity
from servefit.spec.kubernetes import Labels

_KEYS_OF_JOBS = r"batch\.kubernetes\.io/.*|job-name|controller-uid"
RESERVED_KEYS = re.compile("|".join([*identity.RESERVED_KEYS, _KEYS_OF_JOBS]))
_GPU = re.compile(r".*/.*(gpu|mig-).*", re.IGNORECASE)
_VISIBLE_DEVICES = re.compile("(CUDA|NVIDIA)_VISIBLE_DEVICES")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
LEAST_MEMORY = 2**20  # less is a missing unit, or `m` (thousandths) for `Mi`

_FIT = "the fit was checked with it"
_NEEDS_API = "the master and `keepFor` call the Kubernetes API with it"
_FIXED_IN_CONTAINER: dict[Role, dict[str, str]] = {
    "server": {
        "image": f"{_FIT}. Use `inference.image`",
        "command": f"{_FIT}. Use `inference.command`",
        "args": f"{_FIT}. Use `inference.extraArgs`",
    },
    "loadTest": {
        "image": "the test runs in it. Use `loadTest.image`",
        **dict.fromkeys(["command", "args"], "it starts the test. Use `loadTest.templatesPath`"),
    },
}
_FIXED_IN_POD: dict[Role, dict[str, str]] = {
    "server": {
        "restartPolicy": "Kubernetes allows no other for a server. Remove it",
        "activeDeadlineSeconds": "Kubernetes allows none for a server. Use `keepFor`",
        "resourceClaims": "the fit was checked for the GPUs of `inference.gpus`. Remove it",
    },
    "loadTest": {
        "restartPolicy": "the test and `keepFor` each need their own. Remove it",
        "serviceAccountName": f"{_NEEDS_API}. Use `cluster.serviceAccount`",
        "serviceAccount": f"{_NEEDS_API}. Use `cluster.serviceAccount`",
        "activeDeadlineSeconds": "it could end the test, or `keepFor` before it has acted. Remove it",
        "schedulingGates": "`keepFor` could not stop the GPUs while its pod waits. Remove it",
    },
}


def exposed_secrets(patch: Patch) -> Iterator[str]:
    for container in patch.containers:
        for variable in container.get("env") or ():
            if is_secret(name := variable.get("name", ""), variable.get("value") or ""):
                yield (
                    f"{name} holds a token or a password, which would be stored as plain text. "
                    "Take it from a Secret with `valueFrom.secretKeyRef`."
                )


def invalid_labels(patch: Patch) -> Iterator[str]:
    labels = (patch.body.get("metadata") or {}).get("labels") or {}
    try:
        TypeAdapter(Labels).validate_python({key: labels[key] or "" for key in labels.keys() - {DIRECTIVE}})
    except ValidationError as error:
        for each in error.errors():
            yield f"in `metadata.labels`, {each['msg'].removeprefix('Value error, ')}."


def forbidden_changes(
    before: Manifest, after: Manifest, role: Role, engine: Launcher | None
) -> Iterator[str]:
    old, new = before["spec"], after.get("spec") or {}
    main = old["containers"][0]
    now: Manifest = next(iter(new.get("containers") or ()), {})
    if now.get("name") != main["name"]:
        yield f"removes the container {main['name']}, which the pod exists to run. Leave it in place."
        return
    for fixed, was, is_now in ((_FIXED_IN_CONTAINER[role], main, now), (_FIXED_IN_POD[role], old, new)):
        for key in (key for key in fixed if was.get(key) != is_now.get(key)):
            yield f"cannot change `{key}`: {fixed[key]}."
    yield from _changed_metadata(before.get("metadata") or {}, after.get("metadata") or {})
    yield from _changed_placement(old, new)
    if _gpus(old) != _gpus(new):
        yield "cannot change the GPUs that a pod asks for: the fit and the price follow from `inference.gpus`."
    yield from _removed_parts(main, now)
    if main["name"] == "keep-for":
        yield from _failing_probes(now)
    if role == "server":
        yield from _changed_variables(main, now, engine)
    elif new.get("automountServiceAccountToken") is False and old.get("automountServiceAccountToken", True):
        yield f"cannot take away the service account's token: {_NEEDS_API}. Patch only `pods.server`."


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return sorted(key for key in {*old, *new} if old.get(key) != new.get(key))


def _removed_parts(old: Manifest, new: Manifest) -> Iterator[str]:
    """A key with nothing after it is null in YAML, so this is easily done by mistake."""
    for part, key in (("env", "name"), ("volumeMounts", "mountPath")):
        kept = [each.get(key) for each in new.get(part) or ()]
        if lost := [each[key] for each in old.get(part) or () if each[key] not in kept]:
            yield (
                f"removes {', '.join(lost)} from `{part}` of the container {old['name']}, which needs it. "
                f"A patch may add to `{part}` or change an item, but may not leave it empty or replace it."
            )


def _failing_probes(container: Manifest) -> Iterator[str]:
    for key in ("livenessProbe", "startupProbe"):
        if (container.get(key) or {}).keys() & {"httpGet", "tcpSocket", "grpc"}:
            yield (
                f"`{key}` would kill the container keep-for, which listens on no port, and the GPUs would go on "
                "billing. Use an `exec` probe, or patch only `pods.server`."
            )


def _changed_metadata(old: Manifest, new: Manifest) -> Iterator[str]:
    for part in ("labels", "annotations"):
        for key in filter(RESERVED_KEYS.fullmatch, _changed(old.get(part) or {}, new.get(part) or {})):
            yield f"cannot change {key} in `metadata.{part}`: servefit or a controller relies on it. Remove it."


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
        (container["name"], part, name): amount(count)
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
        elif engine and flag and (flag in engine.taken_flags or engine.why_refused(flag)):
            yield f"cannot change {name}: the engine reads it as {flag}, which the keys of `inference` decide."


def unsound(template: Manifest) -> Iterator[str]:
    """What the API server would refuse, which is after the GPUs have been created."""
    yield from faults(template)
    pod = template["spec"]
    volumes = [each.get("name") for each in pod.get("volumes") or ()]
    for name in [*volumes, *(each.get("name") for each in containers_of(pod))]:
        if name and not _DNS_LABEL.fullmatch(name):
            yield f"{name[:100]!r} is not a valid name. Use up to 63 lowercase letters, digits and hyphens."
    for each in pod.get("tolerations") or ():
        if each.get("value") if each.get("operator") == "Exists" else not each.get("key"):
            yield "a toleration needs either a `key`, or `operator: Exists` without a `value`."
    yield from _unsound_containers(pod, volumes)


def _unsound_containers(pod: Manifest, volumes: list[str]) -> Iterator[str]:
    for container in containers_of(pod):
        name, limits = container.get("name"), quantities(container, "limits")
        if 0 < amount(limits.get("memory", 0)) < LEAST_MEMORY:
            yield f"the container {name} is limited to {limits['memory']} bytes of memory. Use Mi or Gi, as in 512Mi."
        for mount in container.get("volumeMounts") or ():
            if "name" in mount and mount["name"] not in volumes:
                yield f"the container {name} mounts {mount['name']}, which `spec.volumes` lacks. Add it there."
        for key, asked in quantities(container, "requests").items():
            if key in limits and amount(asked) > amount(limits[key]):
                yield (
                    f"the container {name} requests {asked} of {key}, above its limit of {limits[key]}. "
                    "Set both."
                )
