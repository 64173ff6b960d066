"""A stack's life on a real cluster."""

from tests.e2e.cluster.kube import get, kubectl
from tests.e2e.cluster.stack import jobs_of, namespace_of, server_of, server_pods, tokens_served, uids
from tests.release.released import each_release, unpack
from tests.stacks import ROOT, TOKEN, config_of


def test_up_again_rerun_misfit_and_destroy(project, llama):
    big = {"preset": "qwen2.5-72b-instruct"}
    assert "changed nothing" in project.up(config_of(llama, inference=big), fails=True)
    assert project.resources() == []
    assert namespace_of(project) is None

    config = config_of(llama, loadTest={"workers": 2})
    project.configure(config)
    project.pulumi("preview")
    said = project.up()
    first, server, (job,) = project.outputs(), uids(server_pods(project)), jobs_of(project)
    (stage,) = first["result"]["stages"]
    assert stage["requests"]["succeeded"] == 6
    assert stage["output_tokens"] == tokens_served(project) == 6 * 8
    assert first["verdict"][0] in said
    assert job["spec"]["completions"] == 3
    assert first["result"]["run"]["workers"] == 2

    project.up(config, "--expect-no-changes")
    assert project.outputs() == first

    rerun = config_of(llama, loadTest={"workers": 2, "runId": "again"})
    project.up(rerun)
    second = project.outputs()["result"]
    assert second["run"]["id"] != first["result"]["run"]["id"]
    assert tokens_served(project) == 2 * 6 * 8
    assert uids(server_pods(project)) == server

    before = project.identities()
    said = project.up(config_of(llama, inference=big, allowChanges=["preset"]), fails=True)
    assert "GiB" in said
    assert "resource.count: cannot change" in project.up(config_of(llama, resource={"count": 2}), fails=True)
    assert project.identities() == before
    assert uids(server_pods(project)) == server

    project.up(config_of(llama, loadTest={"workers": 2, "runId": "again"}, inference={"maxNumSeqs": 3}))
    assert project.outputs()["result"]["run"]["id"] != second["run"]["id"]
    assert tokens_served(project) == 6 * 8


@each_release
def test_upgrade_from_a_release_restarts_the_server_once(project, llama, commit, tmp_path_factory):
    """As CHANGELOG.md says. The weights are on a volume."""
    project.use_code(unpack(commit, tmp_path_factory.mktemp("release")))
    project.up(config_of(llama))
    server, pods, result = uids([server_of(project)]), uids(server_pods(project)), project.outputs()["result"]

    project.use_code(ROOT)
    project.up()
    assert uids([server_of(project)]) == server
    assert uids(server_pods(project)) != pods
    again = project.outputs()["result"]
    assert again["run"]["id"] != result["run"]["id"]
    assert again["stages"][0]["output_tokens"] == tokens_served(project) == 6 * 8
    project.up(None, "--expect-no-changes")


def test_serving_only_then_a_swarm_driven_by_hand(project, llama):
    project.configure(config_of(llama, loadTest=None))
    project.pulumi("config", "set", "--secret", "servefit:hfToken", TOKEN)
    project.up()
    assert tokens_served(project) == 0
    assert jobs_of(project) == []
    stored = [file for file in (project.folder / ".state").rglob("*") if file.is_file()]
    assert not [file for file in stored if TOKEN.encode() in file.read_bytes()]

    project.up(config_of(llama, loadTest={"autostart": False}))
    assert project.outputs().get("result") is None
    namespace, (job,) = namespace_of(project), jobs_of(project)
    assert {each["spec"]["type"] for each in get("services", namespace)["items"]} == {"ClusterIP"}
    master = f"/api/v1/namespaces/{namespace}/services/{job['metadata']['name']}"
    assert "Locust" in kubectl("get", "--raw", f"{master}:web/proxy/")
    assert "servefit_" in kubectl("get", "--raw", f"{master}:metrics/proxy/metrics")
