"""Gives finished objects their patches, and refuses the patches that would do harm."""

from collections.abc import Iterable, Sequence

from servefit.engines import ENGINES
from servefit.plan.manifests import Manifest
from servefit.plan.patches.fields import DIRECTIVE
from servefit.plan.patches.patch import MAIN, Patch, Role, mistakes_in, patched, patches_for
from servefit.plan.patches.requests import containers_of
from servefit.plan.patches.workloads import pods_in, with_pods
from servefit.plan.rules.guards import (
    RESERVED_KEYS,
    exposed_secrets,
    forbidden_changes,
    invalid_labels,
    unsound,
)
from servefit.plan.rules.network import check_policy
from servefit.plan.rules.room import lacks_of_room
from servefit.plan.sizing.compute import Compute
from servefit.problems import Diagnostics, Problem
from servefit.spec.stack import Spec
from servefit.stackfile.errors import MAX_PROBLEMS


def with_patches(body: Manifest, patches: Sequence[Patch]) -> Manifest:
    if not patches:
        return body
    new = with_pods(body, lambda template: patched(template, patches))
    if new["kind"] == "Job" and pods_in([new]):
        _ignore_sidecars_exits(new["spec"])
    return new


def _ignore_sidecars_exits(job: Manifest) -> None:
    """A sidecar ends with the code of a killed pod, so a master that failed would be started again."""
    main, *others = containers_of(job["template"]["spec"])
    for rule in (job.get("podFailurePolicy") or {}).get("rules", ()) if others else ():
        if "onExitCodes" in rule:
            rule["onExitCodes"].setdefault("containerName", main["name"])


def check_settings(spec: Spec, diagnostics: Diagnostics) -> None:
    """What can be told without the objects."""
    diagnostics.problems += mistakes_in(spec.pods)[:MAX_PROBLEMS]
    for patch in patches_for(spec.pods, "server", "loadTest"):
        for message in (*exposed_secrets(patch), *invalid_labels(patch)):
            diagnostics.error(patch.path, message)
    for key in filter(RESERVED_KEYS.fullmatch, spec.labels):
        diagnostics.error("labels", f"{key} cannot be set: servefit or a controller relies on it. Remove it.")
    if spec.cluster.network_policy:
        check_policy(spec, diagnostics)


def check_patches(
    spec: Spec, diagnostics: Diagnostics, compute: Compute | None, objects: dict[Role, Sequence[Manifest]]
) -> None:
    """Takes the objects as they are before the patches."""
    found: list[Problem] = []
    names: dict[str, set[str]] = {}  # of the containers that each patch meets
    for role, bodies in objects.items():
        patches = patches_for(spec.pods, role)
        for body in bodies if patches else ():
            for template in pods_in([body]):
                found += _problems_of(template, body["kind"], role, patches, compute, names)
    for patch in patches_for(spec.pods, *objects):
        found += _unmatched(patch, names.get(patch.path, set())) if not found else ()
    diagnostics.problems += dict.fromkeys(found)  # several pods may have the same one


def _problems_of(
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
        messages = list(forbidden_changes(before, template, role, engine))
        if not messages and kind == "Job":
            messages += _endless_sidecars(before["spec"], template["spec"])
        if messages:
            return [Problem(patch.path, message) for message in messages]
    path, known = patches[-1].path, set(unsound(original))
    found = [Problem(path, f"once patched, {fault}") for fault in unsound(template) if fault not in known]
    if compute and role == "server":
        lacks = lacks_of_room(original["spec"], template["spec"], compute)
        found += [Problem(path, message, misfit=True) for message in lacks]
    return found


def _endless_sidecars(before: Manifest, after: Manifest) -> Iterable[str]:
    known = [each["name"] for each in before["containers"]]
    return (
        f"the container {each['name']} would keep the test's Job from ending. "
        "Put it under `initContainers`, with `restartPolicy: Always`."
        for each in after["containers"]
        if each["name"] not in known
    )


def _unmatched(patch: Patch, names: set[str]) -> list[Problem]:
    spec = patch.body.get("spec") or {}
    return [
        Problem(
            patch.path,
            f"no pod has a container named {each['name']}. To change one, name it {MAIN} (each pod's first) or "
            f"one of {', '.join(sorted(names))}. To add one, give its `image`.",
        )
        for each in patch.containers
        if names
        and ("image" not in each or DIRECTIVE in each)
        and each["name"] not in names
        and not (each["name"] == MAIN and each in (spec.get("containers") or ()))
    ]
