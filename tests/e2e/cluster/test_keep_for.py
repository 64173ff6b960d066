"""`keepFor` stops the server from inside a cluster that has the rules of examples/company-rules."""

import os
import signal

import pytest
import yaml

from tests.e2e.cluster.add_ons import TAINT
from tests.e2e.cluster.kube import DRY_RUN, apply, get, kubectl, list_of, wait_for
from tests.e2e.cluster.stack import is_keeper, jobs_of, server_of, server_pods
from tests.stacks import ROOT, config_of

EXAMPLE = ROOT / "examples/company-rules"


def volume_objects(name, folder, namespace):
    """`restricted` forbids a host path in a pod, but not behind a claim."""
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = common | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": folder}}
    claim = common | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    return [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "namespace": namespace},
            "spec": claim,
        },
    ]


@pytest.fixture
def ruled(project, llama):
    """The example's stack with llama.cpp for its server, in the example's namespace, on a tainted node."""
    name = f"{project.stack}-team"
    objects = list(yaml.safe_load_all((EXAMPLE / "namespace.yaml").read_text().replace("ml-team", name)))
    claims = []
    for index, entry in enumerate(llama["inference"]["dataDirs"]):
        folder, _, path = entry.partition(":")
        objects += volume_objects(f"{name}-{index}", folder, name)
        claims.append(f"{name}-{index}:{path or folder}")
    example = yaml.safe_load((EXAMPLE / "Pulumi.company-rules.yaml").read_text())["config"]
    try:
        apply(list_of(objects))
        kubectl("taint", "nodes", "--all", "--overwrite", TAINT)
        yield llama | {
            "cluster": example["servefit:cluster"] | {"namespace": name},
            "inference": llama["inference"] | {"dataDirs": None, "data": claims, "memory": "1Gi"},
            "pods": example["servefit:pods"],
            "labels": example["servefit:labels"],
        }
    finally:
        kubectl("taint", "nodes", "--all", "--overwrite", TAINT)  # removing one that is not there fails
        kubectl("taint", "nodes", "--all", f"{TAINT}-")
        try:
            project.destroy()
        finally:
            kubectl("delete", "--ignore-not-found", "-f-", given=list_of(objects))


def assert_the_rules_hold(namespace):
    """A pod like the server's, without what the patches and the limits give it, is refused."""
    kinds = "deployments,jobs,pods,services,configmaps,serviceaccounts,roles,rolebindings,networkpolicies"
    found = get(kinds, namespace)["items"]
    ours = [each for each in found if each["metadata"]["name"] not in ("default", "kube-root-ca.crt")]
    assert {each["metadata"]["labels"]["cost-center"] for each in ours} == {"ml-42"}
    assert len([each for each in ours if each["kind"] == "NetworkPolicy"]) == 3
    assert [taint["key"] for taint in get("nodes", namespace)["items"][0]["spec"]["taints"]] == [
        "example.com/team"
    ]
    server = next(
        each
        for each in ours
        if "servefit.dev/server" in each["metadata"]["labels"] and each["kind"] == "Deployment"
    )
    spec = server["spec"]["template"]["spec"]
    for missing, said in (("securityContext", "violates PodSecurity"), ("resources", "failed quota")):
        body = spec | {"containers": [spec["containers"][0] | {missing: {}}]}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "a", "namespace": namespace},
            "spec": body,
        }
        assert said in apply(pod, DRY_RUN, fails=True)


def assert_the_pod_yields_to_its_removal(server):
    """What `up` does first when `keepFor` is removed, held for as long as the pod takes to see it."""
    namespace = server["metadata"]["namespace"]
    deployment = ["--namespace", namespace, f"deployment/{server['metadata']['name']}"]
    (keeper,) = (each for each in get("deployments", namespace)["items"] if is_keeper(each["metadata"]))
    last_line = ["logs", "--namespace", namespace, f"deployment/{keeper['metadata']['name']}", "--tail=1"]
    kubectl("annotate", *deployment, "servefit.dev/keep-for-")
    kubectl("scale", *deployment, "--replicas=1")
    wait_for(lambda: "The server stops at" in kubectl(*last_line), limit_s=60)
    kubectl("scale", *deployment, "--current-replicas=1", "--replicas=0")


def test_pulumi_killed_mid_run(project, ruled):
    project.configure(config_of(ruled, keepFor="10s"))
    up = project.start("up", "--yes", "--skip-preview")
    wait_for(lambda: jobs_of(project) or up.poll() is not None, limit_s=600)
    assert up.poll() is None, up.stdout.read()
    os.killpg(up.pid, signal.SIGKILL)
    up.communicate()
    assert server_of(project)["spec"]["replicas"] == 1

    wait_for(lambda: not server_pods(project))
    assert server_of(project)["spec"]["replicas"] == 0
    assert jobs_of(project)[0]["status"]["succeeded"] >= 1
    assert_the_rules_hold(ruled["cluster"]["namespace"])

    project.pulumi("cancel", "--yes")  # takes away the lock that the killed process left
    project.up(config_of(ruled, keepFor="10s", loadTest={"runId": 2}))
    assert project.outputs()["result"]["stages"][0]["requests"]["succeeded"] == 6
    wait_for(lambda: not server_pods(project))

    assert_the_pod_yields_to_its_removal(server_of(project))
    project.up(config_of(ruled, loadTest={"runId": 2}))
    wait_for(lambda: [pod for pod in server_pods(project) if pod["status"]["phase"] == "Running"])
    assert server_of(project)["spec"]["replicas"] == 1
