"""The user's own pod template, config files, load-test templates and endpoint."""

import shutil

from tests.e2e.cluster.kube import get, kubectl
from tests.e2e.cluster.stack import jobs_of, namespace_of, server_pods, tokens_served, uids
from tests.e2e.project import Project
from tests.stacks import ROOT, config_of

AWKWARD = "a: 'b'\n---\n\"{{ c }}\" ${D}"
NOTE = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note}\ndata:\n  edition: %s\n  model: {{ target.model }}\n"

CHAT_PROBE = 1  # token: a server of unknown make is asked whether it can chat, and llama.cpp answers


def pod_template(inference):
    mounts = [(each.split(":") * 2)[:2] for each in inference["dataDirs"]]
    container = {
        "name": "own",
        "image": inference["image"],
        "command": ["/app/llama-server", "--model", inference["gguf"], "--host", "0.0.0.0", "--metrics"],
        "args": ["--ctx-size", "512", "--threads", "1"],
        "ports": [{"containerPort": 8080}],
        "resources": {"requests": {"cpu": "500m"}},  # or the other groups' pods starve it
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8080}, "periodSeconds": 2},
        "volumeMounts": [{"name": f"v{n}", "mountPath": path} for n, (_, path) in enumerate(mounts)],
    }
    volumes = [{"name": f"v{n}", "hostPath": {"path": host}} for n, (host, _) in enumerate(mounts)]
    return {"spec": {"containers": [container], "volumes": volumes}}


def test_pod_template_and_endpoint(project, llama):
    own = llama | {"inference": {"template": pod_template(llama["inference"])}}
    assert "not checked" in project.up(config_of(own))
    outputs = project.outputs()
    assert outputs["result"]["stages"][0]["output_tokens"] == tokens_served(project) - CHAT_PROBE > 0

    served, tester = tokens_served(project), Project(project.folder / "tester", stack="tester")
    endpoint = {key: llama[key] for key in ("cluster", "loadTest")} | {
        "inference": {"endpoint": outputs["url"]}
    }
    try:
        tester.up(config_of(endpoint))
        assert get("deployments", namespace_of(tester))["items"] == []
        assert tester.outputs()["result"]["stages"][0]["output_tokens"] == tokens_served(project) - served > 0

        nowhere = {"endpoint": f"{outputs['url']}/nowhere", "servedModelName": "any"}
        assert "404" in tester.up(config_of(endpoint, inference=nowhere), fails=True)
    finally:
        tester.destroy()
    assert len(server_pods(project)) == 1


def test_config_files_and_templates(project, llama):
    templates = shutil.copytree(ROOT / "components/templates/load-test", project.folder / "own")
    (templates / "note.yaml").write_text(NOTE % "first")
    (project.folder / "notes.txt").write_text(AWKWARD)
    inference = {"configFiles": ["notes.txt:/etc/own/notes.txt"], "servedModelName": "a --- '{{ b }}'"}
    config = config_of(llama, inference=inference, loadTest={"templatesPath": "own"})
    project.up(config)
    namespace, (pod,), job = namespace_of(project), server_pods(project), uids(jobs_of(project))
    assert project.outputs()["result"]["stages"][0]["output_tokens"] == tokens_served(project)
    assert (
        kubectl("exec", "-n", namespace, pod["metadata"]["name"], "--", "cat", "/etc/own/notes.txt")
        == AWKWARD
    )
    assert get("configmap/note", namespace)["data"] == {
        "edition": "first",
        "model": inference["servedModelName"],
    }

    (templates / "note.yaml").write_text(NOTE % "{{ nothing }}")
    assert "note.yaml:5" in project.up(fails=True)

    (templates / "note.yaml").write_text(NOTE % "second")
    project.up()
    assert get("configmap/note", namespace)["data"]["edition"] == "second"
    assert (uids(jobs_of(project)), uids(server_pods(project))) == (job, uids([pod]))
