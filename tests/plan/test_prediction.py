"""What a stack is predicted to sustain, and the machine and layout that are chosen by it."""

import json
import math

import pytest

from servefit.catalog import zones_with
from servefit.cli.main import main
from servefit.plan.deployed import Deployed
from servefit.plan.describe import as_lines
from servefit.plan.objects import load_objects
from servefit.speed import uncertainty
from tests.stacks import ROOT, codes_of, config_of, plan_of, problems_in, shipped_config, the, warnings_in

GKE = {"cluster": {"provider": "gke", "location": "us-central1-b"}, "gcp:project": "my-project"}
HEAVY = GKE | {
    "inference": {"preset": "qwen3-32b"},
    "loadTest": {
        "prompts": {"promptTokens": 3000, "outputTokens": 300},
        "stages": [{"rate": 20}],
        "slo": {"tpotP95": "50ms"},
    },
}
SMALL_ON_FOUR = GKE | {
    "resource": {"instanceType": "g2-standard-48"},
    "inference": {"preset": "qwen2.5-7b-instruct"},
    "loadTest": {"stages": [{"users": 8}], "slo": {"tpotP95": "150ms"}},
}
ON_ONE = SMALL_ON_FOUR | {"resource": {"instanceType": "g2-standard-8"}}


def plan(base, before=None, **changes):
    deployed = before and Deployed.read(before.deployed.model_dump_json())
    return plan_of(config_of(base, **changes), deployed=deployed)


def layout(plan):
    return (
        plan.compute.launch.tensor_parallel,
        plan.compute.launch.pipeline_parallel,
        plan.server.record.replicas,
    )


def test_a_target_that_an_idle_server_misses_is_warned_of_and_not_refused():
    on_l4 = plan(HEAVY, resource={"instanceType": "g2-standard-48"})
    assert ("target-out-of-reach", "loadTest.slo.tpotP95") in codes_of(on_l4.warnings)
    assert any(line.startswith("Predicted capacity") and "not measured" in line for line in as_lines(on_l4))


def test_auto_takes_a_machine_that_meets_the_target_and_says_how_many_the_load_needs():
    one = plan(HEAVY)
    assert (one.compute.count, one.compute.verdict.close_call) == (1, False)
    assert one.compute.machine.gpu.speed.bandwidth_gb_s > 1500
    assert "us-central1-b" in zones_with(one.compute.machine)
    assert one.prediction.rate.low > 0
    nodes = math.ceil(20 / one.prediction.rate.likely)
    assert f" {nodes} nodes" in warnings_in(one)["loadTest.stages[0]"]
    assert 8 <= nodes * one.compute.machine.gpu_count <= 64
    enough = plan(HEAVY, resource={"instanceType": one.compute.instance_type, "count": nodes})
    assert enough.prediction.rate.likely >= 20
    assert not [path for path in warnings_in(enough) if path.startswith("loadTest")]


def test_auto_pays_for_speed_only_where_a_target_or_a_rate_needs_it():
    def usd_hour(slo, **stage):
        return plan(HEAVY, loadTest={"slo": slo, "stages": [stage or {"rate": 0.1}]}).compute.price.usd_hour

    cheapest = plan(HEAVY, loadTest=None).compute.price.usd_hour
    assert usd_hour(None) == usd_hour(None, users=500) == usd_hour({"tpotP95": "1ms"}) == cheapest
    assert cheapest < usd_hour(None, rate=2)
    assert cheapest < usd_hour({"tpotP95": "80ms"}) < usd_hour({"tpotP95": "80ms"}, rate=3)


@pytest.mark.parametrize("location", ["us-central1-f", "us-east5-a", "us-east4", "asia-south1-b"])
@pytest.mark.parametrize("test", [None, {"slo": {"tpotP95": "200ms"}}])
def test_auto_takes_only_what_the_location_offers(location, test):
    inference = {"preset": "qwen2.5-7b-instruct"}
    chosen = plan(HEAVY, cluster={"location": location}, inference=inference, loadTest=test)
    assert any(zone.startswith(location) for zone in zones_with(chosen.compute.machine))


def test_the_choice_keeps_within_the_price_limit_and_the_pods_requests():
    best = plan(HEAVY)
    limit = best.compute.price.usd_hour + 0.01  # the CPU nodes take it over the limit
    within = plan(HEAVY, maxHourlyUsd=limit)
    assert within.cloud.max_usd_hour <= limit
    assert ("best-machine-too-dear", "maxHourlyUsd") in codes_of(within.warnings)
    assert layout(plan(SMALL_ON_FOUR, inference={"memory": "100Gi"})) == (4, 1, 1)
    assert plan(HEAVY, loadTest=None, resource={"diskSize": "150Gi"}).compute.machine.local_ssds


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (1, 1, 4)),
        ({"loadTest": {"slo": {"tpotP95": "25ms"}, "stages": [{"users": 1}]}}, (4, 1, 1)),
        ({"loadTest": None}, (4, 1, 1)),
        ({"loadTest": None, "inference": {"replicas": 4}}, (1, 1, 4)),
        ({"inference": {"replicas": 2}}, (2, 1, 2)),
        ({"inference": {"tensorParallel": 2, "replicas": 2}}, (2, 1, 2)),
    ],
)
def test_the_layout_sustains_the_most_within_the_targets_and_leaves_no_gpu_idle(changes, expected):
    chosen = plan(SMALL_ON_FOUR, **changes)
    assert (layout(chosen), warnings_in(chosen)) == (expected, {})


def test_a_replica_spans_no_more_nodes_than_it_may():
    large = {"inference": {"preset": "llama-3.3-70b-instruct"}, "loadTest": None}
    spanning = plan(HEAVY, **large, resource={"count": 4})
    apart = plan(HEAVY, **large, resource={"count": 4, "nodesPerReplica": 1})
    assert (spanning.compute.nodes_per_replica > 1, apart.compute.nodes_per_replica) == (True, 1)
    too_small = {"instanceType": spanning.compute.instance_type, "count": 4, "nodesPerReplica": 1}
    assert list(problems_in(config_of(HEAVY, **large, resource=too_small))) == ["resource.instanceType"]


def test_a_context_that_was_left_open_is_long_enough_for_the_test():
    test = {"prompts": {"promptTokens": 17000}, "stages": [{"users": 1}]}
    llama = {"preset": "llama-3.1-8b-instruct"}
    assert plan(ON_ONE, inference=llama).compute.launch.max_model_len < 17000
    assert plan(ON_ONE, inference=llama, loadTest=test).compute.launch.max_model_len > 17128


def test_gpus_that_really_stay_idle_are_still_warned_of():
    chosen = plan(SMALL_ON_FOUR, inference={"tensorParallel": 1, "replicas": 2})
    assert list(warnings_in(chosen)) == ["resource.instanceType"]


def test_a_server_of_another_component_is_planned_as_that_planned_it():
    assert layout(plan_of(config_of(SMALL_ON_FOUR), server_labels={})) == (4, 1, 1)


@pytest.mark.parametrize("base", [SMALL_ON_FOUR, HEAVY])
@pytest.mark.parametrize("test", [None, {"slo": {"tpotP95": "25ms"}, "stages": [{"users": 1}]}])
def test_a_deployed_stack_keeps_its_machine_and_layout(base, test):
    for first, then in (({}, {"loadTest": test}), ({"loadTest": test}, {})):
        before = plan(base, **first)
        assert plan(base, before, **then).server.revision == before.server.revision
        grown = plan(base, before, **then, resource={"count": 2}, allowChanges=["count", "instanceType"])
        assert grown.compute.instance_type == before.compute.instance_type
        assert layout(grown)[:2] == layout(before)[:2]


def test_a_stack_that_the_first_release_deployed_keeps_its_machine_and_layout():
    file = ROOT / "tests/release/records/9ee9202/cases/Pulumi.qwen3-32b-gke.json"
    resources = json.loads(file.read_text())["resources"]
    (stored,) = (each["inputs"]["input"] for urn, each in resources.items() if urn.endswith("-deployed"))
    before = Deployed.read(stored)
    kept = plan_of(shipped_config(file.with_suffix(".yaml")), name="qwen3-32b-gke", deployed=before)
    fresh = plan_of(shipped_config(file.with_suffix(".yaml")))
    assert kept.compute.instance_type == before.guarded["instanceType"] != fresh.compute.instance_type
    assert before.launch.items() <= kept.compute.launch.as_json().items()


def test_other_constants_run_no_test_again(monkeypatch):
    before = plan(ON_ONE)
    monkeypatch.setattr(uncertainty, "MEASURED", 3)
    after = plan(ON_ONE, before)
    assert after.run.settings.context["prediction"] != before.run.settings.context["prediction"]
    assert after.run.settings_hash == before.run.settings_hash
    assert the(load_objects(after), "Job") == the(load_objects(before), "Job")


def test_only_a_load_above_the_whole_range_is_warned_of():
    top = plan(ON_ONE).prediction.rate.high
    for factor, paths in ((0.98, []), (1.02, ["loadTest.stages[1]"])):
        stages = [{"users": 1}, {"rate": top * factor}]
        assert list(warnings_in(plan(ON_ONE, loadTest={"stages": stages}))) == paths


def test_users_without_a_target_only_queue():
    warnings = warnings_in(plan(ON_ONE, loadTest={"stages": [{"users": 2000}], "slo": None}))
    assert list(warnings) == ["loadTest.stages"]


def test_a_file_gives_its_own_lengths_and_a_replay_its_rate(tmp_path):
    rows = [
        {"timestamp": at / 10, "input_tokens": 1000 + at % 2 * 2000, "output_tokens": 40} for at in range(600)
    ]
    (file := tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    replay = plan(ON_ONE, loadTest={"prompts": {"file": str(file)}, "stages": [{"replay": 1}]})
    assert (replay.prediction.prompt_tokens, replay.prediction.output_tokens) == pytest.approx(
        (2000, 40), rel=0.01
    )
    assert warnings_in(replay)["loadTest.stages[0]"].startswith("10 requests/s")
    assert plan(ON_ONE, loadTest={"prompts": {"file": "gs://bucket/a.jsonl"}}).prediction is None


def test_a_conversation_counts_its_history_and_its_pauses():
    talk = {"turns": 3, "prompts": {"promptTokens": 100, "outputTokens": 50}}
    eager, thinking = (
        plan(ON_ONE, loadTest=talk | {"thinkTime": pause}).prediction for pause in (None, "60s")
    )
    assert eager.prompt_tokens == (100 + 250 + 400) / 3
    assert thinking.users.likely > 2 * eager.users.likely
    assert thinking.rate.likely < eager.rate.likely  # waiting conversations push each other out of the cache
    unshared = plan(ON_ONE, loadTest={"prompts": {"promptTokens": 250, "outputTokens": 50}}).prediction
    assert unshared.rate.likely < eager.rate.likely


def test_an_embedder_is_predicted_by_its_batches():
    def predicted(batch):
        test = {"batchSize": batch, "slo": None}
        return plan(ON_ONE, inference={"preset": "qwen3-embedding-0.6b"}, loadTest=test).prediction

    assert (predicted(8).prompt_tokens, predicted(8).output_tokens) == (8 * 128, 0)
    assert 1 <= 8 * predicted(8).rate.likely / predicted(1).rate.likely < 1.2  # a batch saves some overhead


def test_check_gives_the_prediction_as_json(capsys):
    assert main(["check", str(ROOT / "stacks/Pulumi.llama-3.1-8b-gke.yaml"), "--json"]) == 0
    low, likely, high = json.loads(capsys.readouterr().out)["plan"]["prediction"]["users"]
    assert 0 < low < likely < high
