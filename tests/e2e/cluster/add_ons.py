"""Installs the real controllers of KServe, LeaderWorkerSet and KEDA on the test cluster, from their charts.

Each runs as its chart's Deployment, with its RBAC and webhooks. Only the image differs, since none can be pulled.
"""

import base64
import os

import trustme
import yaml

from tests.e2e.cluster.kube import apply, get, kubectl, list_of, succeeds, wait_for
from tests.e2e.project import CACHE

NAMESPACES = ("kserve", "lws-system", "keda")
PROGRAMS = {  # what scripts/build-controllers makes for each Deployment
    "kserve-controller-manager": "kserve",
    "lws-controller-manager": "lws",
    "keda-operator": "keda",
    "keda-operator-metrics-apiserver": "keda-adapter",
}
TAINT = "example.com/team=ml:NoSchedule"  # test_keep_for.py gives it to the node while other tests run
TOLERATION = {"key": "example.com/team", "operator": "Exists"}
LAST_INSTALLED = "clusterservingruntime/kserve-vllmserver"


def install(folder):
    if succeeds("get", LAST_INSTALLED):
        return
    objects = read(folder, "knative-crd", "kserve-crd", "kserve-resources", "lws", "keda")
    apply(list_of(each for each in objects if each["kind"] == "CustomResourceDefinition"))
    wait_for(lambda: all(map(is_established, get("crds", "default")["items"])))

    authority = trustme.CA()  # in place of cert-manager. The others make their own certificates.
    namespaces = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in NAMESPACES
    ]
    others = [
        adapted(each, authority)
        for each in objects
        if each["kind"] != "CustomResourceDefinition" and not each["apiVersion"].startswith("cert-manager.io")
    ]
    apply(list_of([*namespaces, webhook_secret(authority), *others]), "--force-conflicts")
    for namespace in NAMESPACES:
        kubectl("rollout", "status", "deployment", f"--namespace={namespace}")
    kubectl("wait", "apiservice/v1beta1.external.metrics.k8s.io", "--for=condition=Available", "--timeout=4m")
    runtimes = list_of(read(folder, "kserve-runtimes"))
    wait_for(lambda: succeeds("apply", "--server-side", "-f-", given=runtimes))  # once the webhook answers


def read(folder, *names):
    texts = [(folder / f"{name}.yaml").read_text() for name in names]
    return [each for text in texts for each in yaml.load_all(text, yaml.CSafeLoader) if each]


def is_established(crd):
    """`kubectl wait` and a jsonpath both fail on a CRD that has no conditions yet."""
    conditions = crd.get("status", {}).get("conditions") or ()
    return ("Established", "True") in [(each["type"], each["status"]) for each in conditions]


def encoded(pem):
    return base64.b64encode(pem.bytes()).decode()


def webhook_secret(authority):
    issued = authority.issue_cert("kserve-webhook-server-service.kserve.svc")
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "kserve-webhook-server-cert", "namespace": "kserve"},
        "data": {"tls.crt": encoded(issued.cert_chain_pems[0]), "tls.key": encoded(issued.private_key_pem)},
    }


def adapted(body, authority):
    for webhook in body.get("webhooks", ()):
        if webhook["clientConfig"]["service"]["namespace"] == "kserve":
            webhook["clientConfig"]["caBundle"] = encoded(authority.cert_pem)
    if body["kind"] == "Deployment":
        run_from_the_cache(body["spec"]["template"]["spec"], PROGRAMS[body["metadata"]["name"]])
    if body["metadata"]["name"] == "lws-manager-config":
        body["data"] = {
            name: text.replace("leaderElect: true", "leaderElect: false")
            for name, text in body["data"].items()
        }
    return body


def run_from_the_cache(pod, program):
    """Without leader election and the liveness probe, either of which ends a controller on a busy machine."""
    manager = pod["containers"][0]  # KServe's other one only guards its metrics
    manager |= {"image": os.environ["SERVEFIT_E2E_BASE_IMAGE"], "imagePullPolicy": "Never"}
    manager["args"] = [word for word in manager["args"] if word != "--leader-elect"]
    manager["resources"] = {"requests": {"cpu": "10m"}}
    del manager["livenessProbe"]
    manager["readinessProbe"] |= {"initialDelaySeconds": 0, "periodSeconds": 2, "failureThreshold": 60}
    manager["volumeMounts"].append({"name": "program", "mountPath": manager["command"][0], "readOnly": True})
    pod["volumes"].append({"name": "program", "hostPath": {"path": str(CACHE / "controllers" / program)}})
    pod["securityContext"]["runAsUser"] = 65532
    pod |= {"containers": [manager], "tolerations": [TOLERATION]}
