"""Serving through a KServe InferenceService."""

import math
from collections.abc import Iterator

from servefit.engines.launcher import at_key
from servefit.engines.runtimes import HUGGING_FACE, has_other_runtime, runtime_of
from servefit.load.config.cluster import Switch
from servefit.load.config.keys import dig
from servefit.load.config.settings import HF_TOKEN_VARIABLE
from servefit.plan.compute.compute import Compute
from servefit.plan.context import KSERVE_NAME_AND_NAMESPACE, Context
from servefit.plan.kserve.canary import (
    MODE,
    Revision,
    canary_errors,
    copy_diagnostics,
    plan_canary,
    plan_rollout,
)
from servefit.plan.kserve.knative import adapt_to_knative, check_for_knative
from servefit.plan.kserve.predictor import Predictor, plan_predictor
from servefit.plan.kserve.scaling import Scaling, plan_scaling
from servefit.plan.manifests import Manifest, Placement, manifest
from servefit.plan.model.source import Source
from servefit.plan.names import digest
from servefit.plan.patches.patch import patches_for
from servefit.plan.server.add_ons import installs
from servefit.plan.server.pod import Pod
from servefit.plan.server.serving import Serving, server_metadata, service_url, update_strategy
from servefit.problems import Diagnostics, Problem
from servefit.spec.inference import Inference
from servefit.spec.kserve import MODELS, KServe
from servefit.spec.load_test import LoadTest
from servefit.spec.stack import Spec

API_VERSION = "serving.kserve.io/v1beta1"
STOP = "serving.kserve.io/stop"
RETENTION = "autoscaling.knative.dev/scale-to-zero-pod-retention-period"
# Not `condition=Ready`, which also waits for a generation that KServe copies from another object.
READY = 'jsonpath={.status.conditions[?(@.type=="Ready")].status}=True'


def serve_by_kserve(
    context: Context, kserve: KServe, source: Source, compute: Compute, placement: Placement, pod: Pod
) -> Serving:
    spec, diagnostics, canary = context.spec, context.diagnostics, kserve.canary
    knative = kserve.mode == "Knative"
    scaling = plan_scaling(spec.inference, diagnostics, kserve, compute)
    stable = Revision(context, kserve, source, compute, pod)
    predictor = _predictor(stable, scaling)
    checked = _fit_applies(stable)
    diagnostics.problems += _errors(spec.inference, kserve, pod)
    _warn_of_overwritten_labels(spec, diagnostics, kserve)
    if knative:
        check_for_knative(spec, diagnostics, kserve, pod, predictor)
    trial, notes = _plan_canary_predictor(stable, predictor, scaling, placement)
    rollout = plan_rollout(context.stack, diagnostics, kserve, compute, scaling, predictor.manifest, trial)
    autoscaled = max(1, scaling.least) < scaling.most or bool(
        canary and rollout.has_canary and canary.max_replicas > 1
    )
    if not spec.inference.autoscale:
        _warn_of_test(spec.load_test, diagnostics, rollout.replicas, autoscaled, rollout.has_canary)

    body = {"predictor": rollout.predictor}
    split = bool(canary and rollout.has_canary and 0 < canary.traffic_percent < 100)
    on, off = ({"metadata": {"annotations": {STOP: value}}} for value in ("false", "true"))
    switch = Switch(api_version=API_VERSION, resource="inferenceservices", name=pod.name, on=on, off=off)
    return Serving(
        workload=manifest(API_VERSION, "InferenceService", _metadata(stable, scaling), spec=body),
        selector=pod.selector,
        scale_target={"apiVersion": "apps/v1", "kind": "Deployment", "name": f"{pod.name}-predictor"},
        url=service_url(pod.namespace, f"{pod.name}-predictor") + predictor.path_prefix,
        health_path=predictor.health_path,
        replicas=rollout.replicas,
        pod_labels=pod.selector if rollout.has_canary else pod.current,
        # At zero replicas, the master's request for the health path brings the first.
        ready_pods=max(1, scaling.least) + split if split or not rollout.has_canary else 1,
        switch=None if canary else switch,
        add_ons=("cert-manager", "knative", "kserve") if knative else ("cert-manager", "kserve"),
        autoscaled=autoscaled,
        serves_checked_weights=checked,
        replace_on=rollout.replace_on,
        notes=(f"KServe in {kserve.mode} mode, with {scaling.least} to {scaling.most} replica(s).", *notes),
        remembered=rollout.remembered,
        stable_revision=digest(predictor.manifest) if knative else None,
        container=predictor.container,
        target=predictor.target,
    )


def _predictor(revision: Revision, scaling: Scaling) -> Predictor:
    context, kserve, pod = revision.context, revision.kserve, revision.pod
    predictor = plan_predictor(context, kserve, revision.compute, pod)
    predictor.manifest.update(scaling.fields)
    _provide_for_download(revision, predictor.manifest)
    if kserve.mode == "Standard":
        predictor.manifest["deploymentStrategy"] = update_strategy(scaling.most)
        return predictor
    adapt_to_knative(kserve, pod, predictor)
    if kserve.canary and context.spec.keep_for is not None:
        predictor.manifest["annotations"][RETENTION] = f"{math.ceil(context.spec.keep_for)}s"
    return predictor


def _plan_canary_predictor(
    stable: Revision, predictor: Predictor, scaling: Scaling, placement: Placement
) -> tuple[Manifest | None, list[str]]:
    """Returns the canary's predictor and the plan's note on it."""
    context, canary, start = stable.context, stable.kserve.canary, stable.pod.container.start
    if not canary or not start:
        return None, []
    if errors := list(canary_errors(context.spec, stable.kserve, canary, scaling)):
        context.diagnostics.problems += errors
        return None, []
    revision = plan_canary(stable, canary, placement, predictor.target.get("model", start.served_name))
    if revision is None:
        return None, []
    trial = _predictor(revision, scaling).manifest
    trial |= {"minReplicas": min(scaling.least, 1), "maxReplicas": canary.max_replicas}
    verdict = (
        revision.compute.verdict if _fit_applies(revision) and not context.spec.inference.command else None
    )
    copy_diagnostics(revision.context.diagnostics, context.diagnostics)
    what = revision.source.name or canary.storage_uri or canary.image
    note = (
        f"Canary: {what} takes {canary.traffic_percent}% of requests, from the `up` after the stable one's."
    )
    return trial, [note + (f" It fits; its cache holds {verdict.kv_tokens:,} tokens." if verdict else "")]


def _metadata(revision: Revision, scaling: Scaling) -> Manifest:
    context, mode = revision.context, revision.kserve.mode
    metadata = server_metadata(context.spec, revision.pod, switched=True, ready=READY)
    metadata["annotations"] |= {MODE: mode, STOP: "false", **scaling.annotations}
    if mode == "Standard":
        metadata["labels"]["networking.kserve.io/visibility"] = "cluster-local"
    elif not context.spec.inference.expose:
        metadata["labels"]["networking.knative.dev/visibility"] = "cluster-local"
    return metadata


def _provide_for_download(revision: Revision, predictor: Manifest) -> None:
    """KServe's storage initializer is a container of its own, with its own token and memory limit."""
    context, uri = revision.context, revision.kserve.storage_uri or ""
    if uri.startswith("pvc://") and not context.spec.cluster.namespace:
        message = "the claim cannot exist in a new namespace. Name its namespace in `cluster.namespace`."
        context.diagnostics.error("inference.kserve.storageUri", message, code="missing-key")
    if not uri.startswith("hf://"):
        return
    for variable in revision.pod.secrets.env:
        secret = variable["valueFrom"]["secretKeyRef"]
        predictor.setdefault("annotations", {}).setdefault("serving.kserve.io/secretName", secret["name"])
        if secret["key"] != HF_TOKEN_VARIABLE:
            message = f"KServe's downloader reads only the key {HF_TOKEN_VARIABLE}."
            context.diagnostics.error("hfTokenFrom.key", message, code="downloader-token")
    if "kserve" not in installs(context.spec, ("kserve",)):
        context.diagnostics.warn(
            "inference.kserve.storageUri",
            "KServe's downloader has 1Gi of memory unless your cluster gives it more, which large models exceed. "
            "Without `storageUri`, the server downloads the weights itself.",
            code="downloader-memory",
        )


def _fit_applies(revision: Revision) -> bool:
    """Returns whether the fit describes what KServe serves, and warns where it does not."""
    inference, kserve = revision.context.spec.inference, revision.kserve
    if has_other_runtime(inference):
        key, cause = "modelFormat", "this runtime starts its server in its own way"
    elif kserve.storage_uri and not revision.source.hub_id:
        key, cause = "storageUri", "it may hold any weights"
    elif kserve.runtime_version and runtime_of(inference) is HUGGING_FACE:
        key, cause = "runtimeVersion", "this image may hold any version of vLLM"
    else:
        return True
    message = f"{cause}, so the fit was not checked for what is served."
    revision.context.diagnostics.warn(f"inference.kserve.{key}", message, code="fit-not-checked")
    return False


def _errors(inference: Inference, kserve: KServe, pod: Pod) -> Iterator[Problem]:
    """Yields what KServe's webhook would reject or its controller would misread."""
    if len(pod.name) + len(pod.namespace) > KSERVE_NAME_AND_NAMESPACE:
        cause = f"KServe joins it with the namespace {pod.namespace} into one DNS label"
        message = f"{cause}, so the two may take {KSERVE_NAME_AND_NAMESPACE} characters. Shorten one."
        yield at_key("name", "name-too-long", message)
    if "PYTHONPATH" in inference.env:
        message = "KServe refuses PYTHONPATH. Set it in `command` or in your image."
        yield at_key("env", "reserved-key", message)
    if "STORAGE_URI" in inference.env:
        message = "KServe downloads what STORAGE_URI names. Give it as `kserve.storageUri`."
        yield at_key("env", "reserved-key", message)
    if inference.env.get("PROTOCOL", "v1") not in ("v1", "v2") and not kserve.model_format:
        message = "KServe reads PROTOCOL, and accepts only v1 and v2. Rename or remove it."
        yield at_key("env", "reserved-key", message)
    if "app" in inference.labels and kserve.mode == "Standard":
        message = "KServe overwrites the label app in Standard mode. Use another key."
        yield at_key("labels", "label-overwritten", message)
    if kserve.storage_uri and MODELS in (
        mount["mountPath"] for mount in pod.container.manifest["volumeMounts"]
    ):
        message = f"KServe mounts it at {MODELS}, where you also mount a volume. Mount yours elsewhere."
        yield at_key("kserve.storageUri", "mount-conflict", message)


def _warn_of_overwritten_labels(spec: Spec, diagnostics: Diagnostics, kserve: KServe) -> None:
    places = {"labels": spec.labels, "inference.labels": spec.inference.labels.keys() - {"app"}}
    for patch in patches_for(spec.pods, "server"):
        places[patch.path] = dig(patch.body, "metadata", "labels") or {}
    for path, labels in places.items():
        for key in ("app", "component") if kserve.mode == "Standard" else ("component",):
            if key in labels:
                message = (
                    f"KServe overwrites the label {key} on the server's pods. Select them by another key."
                )
                diagnostics.warn(path, message, code="label-overwritten")


def _warn_of_test(
    test: LoadTest | None, diagnostics: Diagnostics, replicas: int, autoscaled: bool, has_canary: bool
) -> None:
    if test and autoscaled:
        diagnostics.warn(
            "inference.kserve.maxReplicas",
            f"replicas may come and go during the test. Its price counts all {replicas}, so it is an upper bound. "
            "For an exact price, set `minReplicas` to the same number.",
            code="test-autoscaled",
        )
    if test and has_canary:
        message = "the test's figures mix the canary with the stable revision."
        diagnostics.warn("inference.kserve.canary", message, code="test-mixes-revisions")
