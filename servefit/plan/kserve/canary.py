"""Plans a canary, and chooses which revision an `up` gives KServe.

Knative splits requests between that revision and the last one that had them all.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from servefit.engines import ENGINES
from servefit.plan.compute.compute import Compute, plan_compute
from servefit.plan.context import Context, Stack
from servefit.plan.kserve.scaling import Scaling
from servefit.plan.manifests import Manifest, Placement
from servefit.plan.model.source import Source, plan_served
from servefit.plan.names import digest
from servefit.plan.server.pod import Pod, plan_pod
from servefit.problems import Diagnostics, Problem
from servefit.spec.inference import Inference, PresetChoice
from servefit.spec.kserve import Canary, KServe
from servefit.spec.stack import Spec

PATH = "inference.kserve.canary"
MODE = "serving.kserve.io/deploymentMode"
LONGEST_RETENTION_S = 3600


@dataclass(frozen=True)
class Revision:
    """One version of the server, with all that it was planned from."""

    context: Context
    kserve: KServe
    source: Source
    compute: Compute
    pod: Pod


def plan_canary(
    stable: Revision, canary: Canary, placement: Placement, served_name: str | None
) -> Revision | None:
    """Plans the stable settings with the canary's model or image. Returns None if that model cannot be read."""
    spec, compute = stable.context.spec, stable.compute
    kserve = stable.kserve
    if canary.storage_uri or canary.preset or canary.model:
        kserve = kserve.model_copy(update={"storage_uri": canary.storage_uri})
    if canary.image or canary.engine_version:
        kserve = kserve.model_copy(update={"runtime_version": None})
    # Clients cannot tell the two apart, so the name and the context that they rely on stay.
    takes_name = "served_model_name" not in ENGINES[compute.launch.engine].ignored_options
    shared = {
        "kserve": kserve,
        "served_model_name": served_name if takes_name else spec.inference.served_model_name,
        "max_model_len": None if spec.inference.triton else compute.launch.max_model_len,
        "gpus": None if spec.inference.gpu_memory else compute.gpus,
    }
    inference = spec.inference.model_copy(update=shared | _changes(spec.inference, canary))
    node = {"instance_type": compute.instance_type, "count": 1, "disk_size": f"{compute.disk_gib}Gi"}
    context = replace(
        stable.context,
        spec=spec.model_copy(
            update={"inference": inference, "resource": spec.resource.model_copy(update=node)}
        ),
        stack=replace(stable.context.stack, deployed=None),
        diagnostics=Diagnostics(),
    )
    source = plan_served(context)
    if source is None:
        copy_diagnostics(context.diagnostics, stable.context.diagnostics)
        return None
    asked = replace(
        source.launch, engine_version=source.launch.engine_version or compute.launch.engine_version
    )
    own = plan_compute(context, source, asked, same_model=False)
    return Revision(context, kserve, source, own, plan_pod(context, source, own, placement))


def _changes(inference: Inference, canary: Canary) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if canary.preset or canary.model:
        preset = canary.preset and PresetChoice(name=canary.preset)
        changes |= {"preset": preset, "model": canary.model, "revision": None, "weights_path": None}
    elif canary.image and inference.preset and inference.preset.image:
        return {"preset": inference.preset.model_copy(update={"image": canary.image})} | _versions(canary)
    return changes | ({"image": canary.image} if canary.image else {}) | _versions(canary)


def _versions(canary: Canary) -> dict[str, Any]:
    return canary.model_dump(by_alias=False, include={"revision", "engine_version"}, exclude_none=True)


def copy_diagnostics(canary: Diagnostics, stable: Diagnostics) -> None:
    """Adds the canary's errors and warnings to the stack's, without those that the stable revision has too."""
    for own, all_ in ((canary.problems, stable.problems), (canary.warnings, stable.warnings)):
        all_ += [
            replace(each, path=PATH, message=f"for the canary, {each}") for each in own if each not in all_
        ]


@dataclass(frozen=True)
class Rollout:
    predictor: Manifest
    has_canary: bool
    replicas: int  # the most of both revisions together
    replace_on: tuple[str, ...]
    remembered: dict[str, Any]


def plan_rollout(
    stack: Stack,
    diagnostics: Diagnostics,
    kserve: KServe,
    compute: Compute,
    scaling: Scaling,
    stable: Manifest,
    trial: Manifest | None,
) -> Rollout:
    deployed = stack.deployed
    before = deployed.server if deployed else {}
    remembered: dict[str, Any] = {"replicas": scaling.most}
    # A Knative revision ends only once the next is ready, which takes a free GPU.
    crowded = (
        kserve.mode == "Knative" and before.get("replicas", 0) + max(1, scaling.least) > compute.capacity
    )
    canary = kserve.canary
    if canary and trial:
        share = {"canaryTrafficPercent": canary.traffic_percent}
        if (deployed and deployed.stable_revision == digest(stable)) or not stack.deploying:
            if (
                before.get("canary", digest(trial)) != digest(trial)
                and before["replicas"] >= compute.capacity
            ):
                message = (
                    "no GPU is free beside the old canary. Remove `canary`, run `up`, and add the new one."
                )
                diagnostics.error(PATH, message, code="gpu-in-use", misfit=True)
            remembered |= {"canary": digest(trial), "replicas": scaling.most + canary.max_replicas}
            return Rollout(trial | share, True, scaling.most + canary.max_replicas, (), remembered)
        message = "a canary needs a stable revision that runs. This `up` deploys that one; the next starts the canary."
        diagnostics.warn(PATH, message, code="canary-waits")
        # On a new service the share is idle. On a running one it would make this revision a canary.
        stable = stable if before else stable | share
    mode = f'metadata.annotations["{MODE}"]'
    replace_on = (mode, "spec", "metadata.labels") if crowded else (mode,)
    return Rollout(stable, False, scaling.most, replace_on, remembered)


def canary_errors(spec: Spec, kserve: KServe, canary: Canary, scaling: Scaling) -> Iterator[Problem]:
    keep_for, inference = spec.keep_for, spec.inference
    if kserve.mode != "Knative":
        message = "in Standard mode KServe sends a canary no share of the requests. Set `mode: Knative`."
        yield Problem(PATH, message, code="needs-knative")
    elif keep_for is not None and scaling.least:
        cause = "stopping the service would delete the stable revision, and leave the canary every request."
        message = f"{cause} Set `kserve.minReplicas: 0`, and Knative stops both when they are idle."
        yield Problem("keepFor", message, code="canary-keep-for")
    elif keep_for is not None and keep_for > LONGEST_RETENTION_S:
        message = "with a canary it is Knative that stops the server, after an hour at most. Lower it."
        yield Problem("keepFor", message, code="canary-keep-for")
    if (canary.preset or canary.model) and (inference.command or inference.gguf or inference.triton):
        message = "`command`, `gguf` or `triton` names the weights, so another model would change nothing."
        yield Problem(PATH, message, code="no-effect")
