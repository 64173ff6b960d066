"""Which revision an `up` gives KServe. Knative splits requests between that one and the last that had them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from servefit.engines.engine import Fault
from servefit.plan.context import Stack
from servefit.plan.kserve.canary import PATH
from servefit.plan.kserve.scaling import Scaling
from servefit.plan.manifests import Manifest
from servefit.plan.names import digest
from servefit.plan.sizing.compute import Compute
from servefit.problems import Diagnostics
from servefit.spec.kserve import Canary, KServe
from servefit.spec.stack import Spec

MODE = "serving.kserve.io/deploymentMode"
LONGEST_RETENTION_S = 3600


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
                diagnostics.error(PATH, message, misfit=True)
            remembered |= {"canary": digest(trial), "replicas": scaling.most + canary.max_replicas}
            return Rollout(trial | share, True, scaling.most + canary.max_replicas, (), remembered)
        message = "a canary needs a stable revision that runs. This `up` deploys that one; the next starts the canary."
        diagnostics.warn(PATH, message)
        # On a new service the share is idle. On a running one it would make this revision a canary.
        stable = stable if before else stable | share
    mode = f'metadata.annotations["{MODE}"]'
    replace_on = (mode, "spec", "metadata.labels") if crowded else (mode,)
    return Rollout(stable, False, scaling.most, replace_on, remembered)


def canary_faults(spec: Spec, kserve: KServe, canary: Canary, scaling: Scaling) -> Iterator[Fault]:
    keep_for, inference = spec.keep_for, spec.inference
    if kserve.mode != "Knative":
        yield PATH, "in Standard mode KServe sends a canary no share of the requests. Set `mode: Knative`."
    elif keep_for is not None and scaling.least:
        cause = "stopping the service would delete the stable revision, and leave the canary every request."
        yield "keepFor", f"{cause} Set `kserve.minReplicas: 0`, and Knative stops both when they are idle."
    elif keep_for is not None and keep_for > LONGEST_RETENTION_S:
        yield "keepFor", "with a canary it is Knative that stops the server, after an hour at most. Lower it."
    if (canary.preset or canary.model) and (inference.command or inference.gguf or inference.triton):
        yield PATH, "`command`, `gguf` or `triton` names the weights, so another model would change nothing."
