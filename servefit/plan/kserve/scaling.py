"""How many replicas an InferenceService runs, and what it scales by."""

from collections.abc import Iterator
from dataclasses import dataclass

from servefit.engines.launcher import at_key
from servefit.plan.compute.compute import Compute
from servefit.plan.manifests import Manifest, without_empty
from servefit.plan.server.serving import check_pool_holds, plan_replicas
from servefit.plan.server.startup import default_replicas
from servefit.problems import Diagnostics, Problem
from servefit.spec.inference import Inference
from servefit.spec.kserve import KServe

METRICS = {"Standard": ("cpu", "memory"), "Knative": ("concurrency", "rps", "cpu")}  # the default first


@dataclass(frozen=True)
class Scaling:
    least: int
    most: int
    fields: Manifest  # of the predictor
    annotations: dict[str, str]  # of the InferenceService, where its webhook looks for them


def plan_scaling(inference: Inference, diagnostics: Diagnostics, kserve: KServe, compute: Compute) -> Scaling:
    if inference.autoscale and kserve.mode == "Standard":
        if (
            kserve.min_replicas is not None
            or kserve.max_replicas
            or kserve.scale_metric
            or kserve.scale_target
        ):
            message = (
                "it takes the place of the replicas and scaling keys of `kserve`. Keep one or the other."
            )
            diagnostics.error("inference.autoscale", message, code="key-conflict")
        least, most = plan_replicas(inference, diagnostics, compute)
        bounds = {"minReplicas": least, "maxReplicas": most}
        return Scaling(least, most, bounds, {"serving.kserve.io/autoscalerClass": "external"})
    fixed, canaries = inference.replicas, kserve.canary.max_replicas if kserve.canary else 0
    room = max(1, default_replicas(inference, compute) - canaries)
    most = fixed or kserve.max_replicas or max(room, kserve.min_replicas or 0)
    scales = kserve.max_replicas or kserve.scale_metric or kserve.scale_target
    least = fixed or (kserve.min_replicas if kserve.min_replicas is not None else 1 if scales else most)
    key = "replicas" if fixed else "kserve.maxReplicas" if kserve.max_replicas else "kserve.minReplicas"
    if canaries and most <= compute.capacity:
        key = "kserve.canary.maxReplicas"
    check_pool_holds(diagnostics, compute, most + canaries, f"inference.{key}")
    if fixed and (kserve.min_replicas is not None or kserve.max_replicas):
        message = (
            "it fixes the number that `kserve.minReplicas` and `maxReplicas` bound. Keep one or the other."
        )
        diagnostics.error("inference.replicas", message, code="key-conflict")
    diagnostics.problems += _errors(kserve, least, most)
    fields = {
        "minReplicas": least,
        "maxReplicas": most,  # always, since Knative has no limit otherwise
        "scaleMetric": kserve.scale_metric,
        "scaleTarget": kserve.scale_target,
    }
    return Scaling(least, most, without_empty(fields), _autoscaler(kserve, least < most))


def _autoscaler(kserve: KServe, scales: bool) -> dict[str, str]:
    if kserve.mode == "Standard":
        return {"serving.kserve.io/autoscalerClass": "hpa" if scales else "none"}
    by_cpu = {"autoscaling.knative.dev/class": "hpa.autoscaling.knative.dev"}
    return by_cpu if kserve.scale_metric == "cpu" else {}


def _errors(kserve: KServe, least: int, most: int) -> Iterator[Problem]:
    known = METRICS[kserve.mode]
    metric, target = kserve.scale_metric or known[0], kserve.scale_target
    by_resource = metric in METRICS["Standard"]
    if least > most:
        message = f"{least} is more than the {most} of `maxReplicas`. Lower it."
        yield at_key("kserve.minReplicas", "replica-range", message)
    elif least == most and (kserve.scale_metric or target):
        cause = f"would have no effect: the server always has {most} replica(s)."
        yield at_key(
            "kserve.scaleMetric" if kserve.scale_metric else "kserve.scaleTarget",
            "no-effect",
            f"{cause} Raise `maxReplicas`, or remove it.",
        )
    if metric not in known:
        remedy = f"Use {' or '.join(known)}, or the other `mode`."
        message = f"in {kserve.mode} mode KServe cannot scale by {metric}. {remedy}"
        yield at_key("kserve.scaleMetric", "scale-metric", message)
    elif by_resource and least == 0:
        remedy = "Use `mode: Knative` with concurrency or rps, or at least 1."
        message = f"an autoscaler by {metric} never goes to 0. {remedy}"
        yield at_key("kserve.minReplicas", "scale-to-zero", message)
    elif by_resource and target and target > 100:
        yield at_key("kserve.scaleTarget", "scale-target", f"for {metric} it is a percentage, from 1 to 100.")
    elif metric == "memory" and not target:
        message = "without it, KServe drops the memory metric. Give a percentage."
        yield at_key("kserve.scaleTarget", "missing-key", message)
    elif metric == "concurrency" and 0 < (kserve.container_concurrency or 0) < (target or 0):
        message = "Knative would lower it to `containerConcurrency`. Give at most that."
        yield at_key("kserve.scaleTarget", "scale-target", message)
