"""A canary's own pod: the stable one's settings with another model or image, checked on the same nodes."""

from dataclasses import dataclass, replace
from typing import Any

from servefit.plan.context import Context
from servefit.plan.manifests import Placement
from servefit.plan.model.source import Source, plan_served
from servefit.plan.server.pod import Pod, plan_pod
from servefit.plan.sizing.compute import Compute, plan_compute
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference, PresetChoice
from servefit.spec.kserve import Canary, KServe

PATH = "inference.kserve.canary"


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
    """Its diagnostics are its own, for `pass_on_findings`. None, with those passed on, if its model cannot be read."""
    spec, compute = stable.context.spec, stable.compute
    kserve = stable.kserve
    if canary.storage_uri or canary.preset or canary.model:
        kserve = kserve.model_copy(update={"storage_uri": canary.storage_uri})
    if canary.image or canary.engine_version:
        kserve = kserve.model_copy(update={"runtime_version": None})
    # Clients cannot tell the two apart, so the name and the context that they rely on stay.
    shared = {
        "kserve": kserve,
        "served_model_name": spec.inference.served_model_name
        if spec.inference.engine == "tgi"
        else served_name,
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
        pass_on_findings(context.diagnostics, stable.context.diagnostics)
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


def pass_on_findings(canary: Diagnostics, stable: Diagnostics) -> None:
    """What holds for the stable revision too is said once."""
    for own, all_ in ((canary.problems, stable.problems), (canary.warnings, stable.warnings)):
        all_ += [
            replace(each, path=PATH, message=f"for the canary, {each}") for each in own if each not in all_
        ]
