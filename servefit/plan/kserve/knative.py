"""What Knative asks of a predictor."""

import math
from collections.abc import Iterator

from servefit.engines.launcher import at_key
from servefit.plan.kserve.predictor import Predictor
from servefit.plan.manifests import without_empty
from servefit.plan.server.add_ons import installs
from servefit.plan.server.pod import Pod
from servefit.problems import Diagnostics, Problem
from servefit.spec.inference import Inference
from servefit.spec.kserve import KServe
from servefit.spec.stack import Spec

PROXY_PORTS = (8008, 8012, 8013, 8022, 8112, 9090, 9091)
OWN_VARIABLES = ("PORT", "K_SERVICE", "K_CONFIGURATION", "K_REVISION")
DEFAULT_LONGEST_TIMEOUT_S = 600


def adapt_to_knative(kserve: KServe, pod: Pod, predictor: Predictor) -> None:
    spec = predictor.manifest
    timeout = kserve.timeout and math.ceil(kserve.timeout)
    spec |= without_empty({"containerConcurrency": kserve.container_concurrency, "timeout": timeout})
    # Knative gives up on a revision after ten minutes otherwise, whatever its startup probe allows.
    spec.setdefault("annotations", {})["serving.knative.dev/progress-deadline"] = f"{pod.ready_s}s"
    if kserve.scale_target and kserve.scale_metric != "cpu":  # or Knative adds a replica at 70% of the target
        spec["annotations"].setdefault("autoscaling.knative.dev/target-utilization-percentage", "100")
    on_host = {volume["name"] for volume in spec["volumes"] if "hostPath" in volume}
    for mount in predictor.container["volumeMounts"]:
        if mount["name"] in on_host:
            mount["readOnly"] = True  # Knative allows no other


def check_for_knative(
    spec: Spec, diagnostics: Diagnostics, kserve: KServe, pod: Pod, predictor: Predictor
) -> None:
    diagnostics.problems += _errors(spec.inference, pod)
    if "knative" not in installs(spec, ("knative",)) and (needs := list(_settings(kserve, predictor))):
        message = f"your Knative refuses this predictor unless it has {', '.join(needs)}."
        diagnostics.warn("inference.kserve.mode", message, code="knative-flags")


def _errors(inference: Inference, pod: Pod) -> Iterator[Problem]:
    if pod.container.port in PROXY_PORTS:
        message = f"Knative's proxy takes {', '.join(map(str, PROXY_PORTS))}. Choose another."
        yield at_key("port", "port-taken", message)
    for name in filter(inference.env.__contains__, OWN_VARIABLES):
        yield at_key("env", "reserved-key", f"Knative sets {name} itself, and refuses yours. Remove it.")


def _settings(kserve: KServe, predictor: Predictor) -> Iterator[str]:
    """Yields the settings that the predictor needs and that a new Knative has off."""
    spec = predictor.manifest
    used = {*spec, *(kind for volume in spec["volumes"] for kind in volume)}
    features = {
        "nodeSelector": ["nodeselector"],
        "tolerations": ["tolerations"],
        "initContainers": ["init-containers"],
        "hostPath": ["volumes-hostpath"],
        "persistentVolumeClaim": ["persistent-volume-claim", "persistent-volume-write"],
    }
    yield from (
        f"kubernetes.podspec-{name}" for key, names in features.items() if key in used for name in names
    )
    if (kserve.timeout or 0) > DEFAULT_LONGEST_TIMEOUT_S:
        yield "a higher max-revision-timeout-seconds"
