"""Where each kind of object keeps its pod templates, and what the scheduler reserves for a pod."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from servefit.load.config.keys import dig
from servefit.plan.manifests import Manifest, without_empty
from servefit.spec.units import to_number

Change = Callable[[Manifest], Manifest]

_GROUP = ("spec", "leaderWorkerTemplate")
_PLACES: dict[str, list[tuple[str, ...]]] = {
    "Pod": [()],
    "CronJob": [("spec", "jobTemplate", "spec", "template")],
    "LeaderWorkerSet": [(*_GROUP, "leaderTemplate"), (*_GROUP, "workerTemplate")],
}
_USUAL_PLACE: list[tuple[str, ...]] = [("spec", "template")]
_METADATA = ("labels", "annotations")
SERVER_CONTAINER = "server"


def with_pods(body: Manifest, change: Change) -> Manifest:
    """Returns a copy of the object, with `change` made to each pod template that it has."""
    body = copy.deepcopy(body)
    if body["kind"] == "InferenceService" and "predictor" in body.get("spec", {}):
        body["spec"]["predictor"] = _with_predictors_pod(body["spec"]["predictor"], change)
        return body
    for steps in _PLACES.get(body["kind"], _USUAL_PLACE):
        template = dig(body, *steps)
        if isinstance(dig(template, "spec", "containers"), list):
            changed = change(copy.deepcopy(template))
            template.clear()
            template.update(changed)
    return body


def _with_predictors_pod(predictor: Manifest, change: Change) -> Manifest:
    """A predictor is a pod spec with the pod's metadata inside. Its container may be a nameless `model`."""
    metadata = {key: predictor.pop(key) for key in _METADATA if key in predictor}
    model = predictor.pop("model", None)
    listed: list[Manifest] = predictor.get("containers", [])
    first, *others = [model, *listed] if model else listed
    containers = [first | {"name": SERVER_CONTAINER}, *others]
    template = change({"metadata": metadata, "spec": predictor | {"containers": containers}})
    spec: Manifest = template["spec"] | template["metadata"]
    listed = spec.pop("containers")
    changed, *others = listed
    changed = {key: value for key, value in changed.items() if key != "name"}
    if model:
        return spec | without_empty({"model": changed, "containers": others})
    return spec | {"containers": [{"name": first["name"], **changed}, *others]}


def pods_in(bodies: Iterable[Manifest]) -> list[Manifest]:
    found: list[Manifest] = []

    def note(template: Manifest) -> Manifest:
        found.append(copy.deepcopy(template))
        return template

    for body in bodies:
        with_pods(body, note)
    return found


def with_own_labels(body: Manifest, labels: Mapping[str, str]) -> Manifest:
    """Adds labels to the object itself. One that is there stands, since a selector may rely on it."""
    if not labels:
        return body
    metadata = body.get("metadata") or {}
    return body | {"metadata": metadata | {"labels": {**labels, **(metadata.get("labels") or {})}}}


def labelled(body: Manifest, labels: Mapping[str, str]) -> Manifest:
    """Labels the object and its pods. No selector changes, because most cannot on a deployed object."""
    if not labels:
        return body
    return with_own_labels(with_pods(body, lambda template: with_own_labels(template, labels)), labels)


def containers_of(pod: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [*(pod.get("containers") or ()), *(pod.get("initContainers") or ())]


def quantities(holder: Mapping[str, Any], part: str) -> dict[str, Any]:
    """Returns the `requests` or `limits` of a container or a pod."""
    return dict(dig(holder, "resources", part) or {})


def requested(pod: Mapping[str, Any], resource: str) -> float:
    """Returns the most that the pod's containers need at once. A missing request is the limit."""

    def of(holder: Mapping[str, Any]) -> float:
        return to_number((quantities(holder, "limits") | quantities(holder, "requests")).get(resource, 0))

    sidecars = peak = 0.0
    for container in pod.get("initContainers") or ():
        peak = max(peak, sidecars + of(container))
        sidecars += of(container) if container.get("restartPolicy") == "Always" else 0
    whole = to_number(quantities(pod, "requests").get(resource, 0))
    return max(whole, peak, sidecars + sum(map(of, pod.get("containers") or ())))
