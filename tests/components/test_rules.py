"""What `servefit check --manifests` prints is what the program deploys."""

import pytest
import yaml

from components import InferenceServer, LoadTest
from servefit.cli.main import main
from servefit.plan.patches.workloads import pods_in
from servefit.testing import run_program
from tests.e2e.project import LOCAL
from tests.plan.rules.servers import admitted
from tests.plan.server.servers import SERVER_ARGS
from tests.stacks import LOAD_TEST, ROOT, TOKEN, config_of, problems_in, shipped_config, the

EXAMPLE = ROOT / "examples/company-rules/Pulumi.company-rules.yaml"
PATCH = {"spec": {"priorityClassName": "a"}}


def by_name(objects):
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def test_the_printed_objects_are_the_deployed_ones(capsys):
    assert main(["check", str(EXAMPLE), "--manifests"]) == 0
    printed = by_name(yaml.safe_load_all(capsys.readouterr().out))
    config = shipped_config(EXAMPLE)
    del config["servefit:hfToken"]
    deployed = by_name(run_program(config, stack="company-rules").manifests)
    del the(deployed.values(), "Job")["metadata"]["ownerReferences"][0]["uid"]
    assert printed == deployed


def test_no_secret_is_printed_and_an_error_prints_no_object(tmp_path, capsys):
    (file := tmp_path / "Pulumi.a.yaml").write_text(
        f"{EXAMPLE.read_text()}  servefit:hfToken: {TOKEN}\n  servefit:apiKey: {TOKEN}\n"
    )
    assert main(["check", str(file), "--manifests"]) == 0
    out, err = capsys.readouterr()
    secrets = [each["stringData"] for each in yaml.safe_load_all(out) if each["kind"] == "Secret"]
    assert {value for each in secrets for value in each.values()} == {"(hidden)"}
    assert TOKEN not in out + err
    assert "<secret_uid>" in out

    file.write_text(EXAMPLE.read_text().replace("runAsUser", "runAsUsr"))
    assert main(["check", str(file), "--manifests"]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert "pods.server.spec.securityContext.runAsUsr" in err


def test_components_that_stand_alone_take_their_own_patches_and_labels():
    def rules(word):
        return {"pods": {"spec": {"priorityClassName": word}}, "labels": {"team": word}}

    def parts():
        server = InferenceServer(
            "chat", SERVER_ARGS | rules("a") | {"network_policy": True, "hf_token": TOKEN}
        )
        LoadTest("chat", {"server": server, "image": "locust", "keep_for": "1m"} | rules("b"))

    program = run_program({}, main=parts)
    assert program.error is None
    teams = {
        each.urn: each.inputs["metadata"]["labels"]["team"]
        for each in program.resources
        if "kind" in each.inputs
    }
    assert teams == {urn: "b" if ":LoadTest$" in urn else "a" for urn in teams}
    pods = sorted(pods_in(program.manifests), key=lambda pod: pod["spec"]["priorityClassName"])
    assert [pod["spec"]["priorityClassName"] for pod in pods] == ["a", "b", "b"]
    server, *others = (pod["metadata"]["labels"] for pod in pods)
    assert program.job_settings["watch"]["labels"].items() <= server.items()
    assert sorted(admitted(program.manifests, each, server) for each in others) == [False, True]


def test_a_users_templates_are_patched_too():
    test = LOAD_TEST | {"templatesPath": str(ROOT / "components/templates/load-test")}
    config = config_of(
        loadTest=test, labels={"team": "a"}, pods={"all": {"spec": {"priorityClassName": "a"}}}
    )
    pod = the(run_program(config).manifests, "Job")["spec"]["template"]
    assert (pod["metadata"]["labels"]["team"], pod["spec"]["priorityClassName"]) == ("a", "a")


@pytest.mark.parametrize(
    ("config", "paths"),
    [
        (
            config_of(LOCAL, pods={"all": PATCH}, labels={"a": "b"}, cluster={"networkPolicy": True}),
            {"pods", "labels", "cluster.networkPolicy"},
        ),
        (config_of(pods={"loadTest": PATCH}), {"pods.loadTest"}),
        (
            config_of(
                resource=None,
                inference={"preset": None, "maxModelLen": None, "endpoint": "http://a"},
                loadTest=LOAD_TEST,
                pods={"server": PATCH},
            ),
            {"pods.server"},
        ),
    ],
)
def test_rules_that_would_have_no_effect_are_refused(config, paths):
    assert {path for path, said in problems_in(config).items() if "no effect" in said} == paths
