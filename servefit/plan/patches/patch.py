"""Which patches a pod gets, and how they merge into its template."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from servefit.load.config.keys import dig
from servefit.plan.manifests import Manifest
from servefit.plan.patches.fields import DIRECTIVE, ROOT_TYPE, child_type, field_errors, list_parts
from servefit.plan.roles import ROLES, Role
from servefit.problems import Problem
from servefit.spec.kubernetes import Pods

MAIN = "main"  # in a patch, the name of any pod's first container
CONTAINER_LISTS = ("containers", "initContainers")

ADDED_TO = "[]Toleration"


class Patch(NamedTuple):
    path: str
    body: Manifest

    @property
    def containers(self) -> list[Manifest]:
        spec = self.body.get("spec") or {}
        return [each for key in CONTAINER_LISTS for each in spec.get(key) or () if "name" in each]

    @property
    def names_pull_secrets(self) -> bool:
        return bool(dig(self.body, "spec", "imagePullSecrets"))

    def applied_to(self, template: Manifest) -> Manifest:
        """Returns the patched template. A container without an `image` is skipped where the pod lacks it."""
        if not (spec := self.body.get("spec")):
            return dict(merged(template, self.body))
        spec = dict(spec)
        for key in filter(spec.get, CONTAINER_LISTS):
            names = [each.get("name") for each in template["spec"].get(key) or ()]
            first = names[0] if key == "containers" and names and MAIN not in names else MAIN
            entries = (each | {"name": first} if each.get("name") == MAIN else each for each in spec[key])
            spec[key] = [
                each for each in entries if each.get("name") in names or "image" in each or DIRECTIVE in each
            ]
        return dict(merged(template, self.body | {"spec": spec}))


def _written(pods: Pods) -> dict[str, Patch]:
    bodies = {"all": pods.all, "server": pods.server, "router": pods.router, "loadTest": pods.load_test}
    return {key: Patch(f"pods.{key}", body) for key, body in bodies.items() if body}


def patch_errors(pods: Pods) -> list[Problem]:
    return [problem for path, body in _written(pods).values() for problem in field_errors(body, path)]


def patches_for(pods: Pods, *roles: Role) -> list[Patch]:
    """Returns the patches in order, or none if any has an error, so that planning can go on."""
    written = {} if patch_errors(pods) else _written(pods)
    keys = dict.fromkeys(["all", *(ROLES[role].patch_key for role in roles)])
    return [written[key] for key in keys if key in written]


def patched(template: Manifest, patches: Iterable[Patch]) -> Manifest:
    for patch in patches:
        template = patch.applied_to(template)
    return template


def merged(base: Any, patch: Any, kind: str = ROOT_TYPE) -> Any:
    """Returns Kubernetes' strategic merge, except that tolerations are added and new items come last."""
    if isinstance(patch, list):
        return _merged_list(base if isinstance(base, list) else [], patch, kind)
    if not isinstance(patch, dict):
        return str(patch) if kind == "Quantity" else patch
    if patch.get(DIRECTIVE) == "delete":
        return {}
    result = dict(base) if isinstance(base, dict) and DIRECTIVE not in patch else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif key != DIRECTIVE:
            result[key] = merged(result.get(key), value, child_type(kind, key))
    return result


def _merged_list(base: list[Any], patch: list[Any], kind: str) -> list[Any]:
    key, item_type = list_parts(kind)
    if not key:
        kept = base if kind == ADDED_TO else []
        return kept + [merged(None, item, item_type) for item in patch if item not in kept]
    result = [] if {DIRECTIVE: "replace"} in patch else list(base)
    for item in (item for item in patch if key in item):
        at = next((index for index, old in enumerate(result) if old.get(key) == item[key]), len(result))
        old = result[at] if at < len(result) else None
        result[at : at + 1] = [] if DIRECTIVE in item else [merged(old, item, item_type)]
    return result
