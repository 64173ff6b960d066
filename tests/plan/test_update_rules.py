"""What may change on a deployed stack, and what stays as it was deployed."""

import pytest

from servefit.plan.deployed import Deployed
from servefit.problems import InputError
from tests.stacks import LOAD_TEST, ON_A_CLUSTER, codes_of, config_of, errors_in, plan_of, problems_in, the

ON_GKE = ON_A_CLUSTER | {
    "cluster": {"provider": "gke", "location": "us-central1-a"},
    "gcp:project": "project",
}
AUTO = ON_GKE | {"resource": {"instanceType": "auto"}}
TEMPLATE = {"spec": {"containers": [{"name": "own", "image": "own:1", "ports": [{"containerPort": 9000}]}]}}
TEMPLATED = ON_GKE | {"inference": {"template": TEMPLATE}}
# As the first release stores it. Later releases must read it.
STORED_V1 = (
    '{"version":1,"guarded":{"provider":"kubernetes","location":null,"existing":null,"network":null,"subnet":null,'
    '"privateNodes":true,"instanceType":"g2-standard-8","count":1,"spot":false,"labelSelector":{},"zones":[],'
    '"diskSize":150,"existingPool":null,"preset":{"name":"qwen2.5-7b-instruct"},"model":null,"template":false,'
    '"endpoint":false},"auto_machine":false,"disk_gib":150,"asked_launch":{"engine":"vllm","engine_version":null,'
    '"max_model_len":4096,"max_num_seqs":null},"launch":{"engine":"vllm","engine_version":"0.19.1",'
    '"max_model_len":4096,"max_num_seqs":100},"image":"example.com/old:1","cloud":{}}'
)


def deployed(base, **changes):
    return Deployed.read(plan_of(config_of(base, **changes)).deployed.model_dump_json())


CHANGES = [
    ("resource", "count", 2),
    ("resource", "instanceType", "g2-standard-12"),
    ("resource", "spot", True),
    ("resource", "labelSelector", {"matchLabels": {"a": "b"}}),
    ("resource", "zones", ["us-central1-b"]),
    ("resource", "diskSize", "500Gi"),
    ("cluster", "location", "us-central1-b"),
    ("inference", "preset", "mistral-7b-instruct"),
]


@pytest.mark.parametrize(("section", "key", "value"), CHANGES)
def test_a_guarded_field_changes_only_when_allowed(section, key, value):
    before, changed = deployed(ON_GKE), config_of(ON_GKE, **{section: {key: value}})
    problems = problems_in(changed, deployed=before)
    assert list(problems) == [f"{section}.{key}"]
    assert f"allowChanges: [{key}]" in problems[f"{section}.{key}"]
    assert plan_of(changed | {"servefit:allowChanges": f'["{key}"]'}, deployed=before).deployed != before


def test_an_allowed_change_is_fit_checked_again():
    changed = config_of(ON_GKE, inference={"preset": "qwen2.5-coder-32b-instruct"}, allowChanges=["preset"])
    assert ("weights-do-not-fit", "resource.instanceType") in errors_in(changed, deployed=deployed(ON_GKE))


def test_the_same_selector_in_other_words_is_no_change():
    before = deployed(ON_GKE, resource={"labelSelector": {"matchLabels": {"a": "b"}}})
    selector = {"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}
    assert (
        plan_of(config_of(ON_GKE, resource={"labelSelector": selector}), deployed=before).deployed == before
    )


def test_a_template_may_change_but_not_appear_or_vanish():
    other = {"spec": {"containers": [TEMPLATE["spec"]["containers"][0] | {"image": "own:2"}]}}
    changed = plan_of(config_of(TEMPLATED, inference={"template": other}), deployed=deployed(TEMPLATED))
    assert changed.server.record.image == "own:2"
    for then, now in ((ON_GKE, TEMPLATED), (TEMPLATED, ON_GKE)):
        assert ("change-not-allowed", "inference.template") in errors_in(
            config_of(now), deployed=deployed(then)
        )


@pytest.mark.parametrize("base", [ON_A_CLUSTER, ON_GKE, AUTO, TEMPLATED])
def test_planning_again_changes_nothing(base):
    config = config_of(base, loadTest=LOAD_TEST)
    first = plan_of(config)
    again = plan_of(config, deployed=Deployed.read(first.deployed.model_dump_json()))
    assert (again.server, again.job, again.deployed) == (first.server, first.job, first.deployed)


@pytest.mark.parametrize("allowed", [None, ["instanceType"]])
def test_an_auto_machine_stays_when_prices_change(allowed):
    before = deployed(AUTO)
    config = config_of(AUTO, catalog={"prices": {"a2-highgpu-1g": 0.01}}, allowChanges=allowed)
    assert plan_of(config).compute.instance_type == "a2-highgpu-1g"
    assert plan_of(config, deployed=before).compute.instance_type == before.guarded["instanceType"]


def test_an_auto_machine_is_chosen_again_when_allowed_and_needed():
    bigger = config_of(
        AUTO, inference={"preset": "qwen2.5-coder-32b-instruct"}, allowChanges=["preset", "instanceType"]
    )
    assert (
        plan_of(bigger, deployed=deployed(AUTO)).compute.instance_type
        == plan_of(bigger).compute.instance_type
    )


def test_what_an_older_release_chose_stays():
    plan = plan_of(config_of(), deployed=Deployed.read(STORED_V1))
    container = the(plan.server.objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]
    assert (container["image"], plan.compute.disk_gib) == ("example.com/old:1", 150)
    assert (plan.compute.launch.engine_version, plan.compute.launch.max_num_seqs) == ("0.19.1", 100)


def test_naming_a_version_gives_up_the_deployed_image():
    plan = plan_of(config_of(inference={"engineVersion": "0.35.0"}), deployed=Deployed.read(STORED_V1))
    assert "v0.35.0" in plan.server.record.image


def test_a_record_from_the_future_asks_for_an_upgrade():
    with pytest.raises(InputError) as raised:
        Deployed.read('{"version": 2}')
    assert codes_of(raised.value.problems) == {("newer-format", "state")}
