"""What a project has on the test cluster."""

import re

from servefit.plan.server.pod import SERVER_LABEL
from tests.e2e.cluster.kube import get, kubectl


def namespace_of(project):
    """From the cluster, since a failed update saves no outputs."""
    return next(iter(re.findall(f"namespace/({project.stack}.*)", kubectl("get", "ns", "-oname"))), None)


def server_of(project):
    (found,) = (
        each for each in get("deployments", namespace_of(project))["items"] if not is_keeper(each["metadata"])
    )
    return found


def server_pods(project):
    """Whatever kind of object runs them. A group's leader comes first."""
    return get("pods", namespace_of(project), f"--selector={SERVER_LABEL}")["items"]


def jobs_of(project):
    namespace = namespace_of(project)
    return get("jobs", namespace)["items"] if namespace else []


def is_keeper(metadata):
    return metadata["name"].endswith("-keep")


def tokens_served(project, counter="llamacpp:tokens_predicted_total", port=8080):
    """By the engine's own counter."""
    (pod,) = (each for each in server_pods(project) if each["spec"]["containers"][0].get("ports"))
    path = f"/api/v1/namespaces/{namespace_of(project)}/pods/{pod['metadata']['name']}:{port}/proxy/metrics"
    return int(re.search(rf"^{counter}\S* (\d+)", kubectl("get", "--raw", path), re.M)[1])


def uids(objects):
    return sorted(each["metadata"]["uid"] for each in objects)
