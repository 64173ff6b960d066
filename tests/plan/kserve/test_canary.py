import pytest

from tests.plan.server.servers import by_kserve, container_of, flags_in, predictor_of
from tests.stacks import LOAD_TEST, codes_of, errors_in, plan_of, problems_in

PATH = "inference.kserve.canary"
STABLE, SMALLER = "Qwen/Qwen2.5-7B-Instruct", "Qwen/Qwen2.5-7B-Instruct-AWQ"
TRIAL = {"trafficPercent": 10, "preset": "qwen2.5-7b-instruct-awq"}


def config(canary=TRIAL, kserve=None, inference=None, count=2, **sections):
    keys = {"mode": "Knative", "maxReplicas": 1, **({"canary": canary} if canary else {}), **(kserve or {})}
    return by_kserve(keys, inference, resource={"count": count}, **sections)


def after(*configs):
    """The plan of the last `up` in a row of them."""
    plan = None
    for each in configs:
        plan = plan_of(each, deploying=True, deployed=plan and plan.deployed)
    return plan


def weights(plan):
    return container_of(plan)["command"][2]


def test_the_first_up_deploys_the_stable_revision_and_the_next_the_canary():
    first, second = after(config()), after(config(), config())
    assert weights(first) == STABLE
    assert ("canary-waits", PATH) in codes_of(first.warnings)
    assert (weights(second), predictor_of(second)["canaryTrafficPercent"]) == (SMALLER, 10)
    assert second.server.replace_on == ()  # or the stable revision would go
    assert after(config(), config(), config()).server.objects == second.server.objects


def test_a_canary_added_to_a_running_stack_starts_at_once_under_the_same_name_and_context():
    plan = after(config(None), config())
    flags = flags_in(container_of(plan)["command"])
    assert (weights(plan), flags["--served-model-name"], flags["--max-model-len"]) == (
        SMALLER,
        STABLE,
        "4096",
    )
    assert (plan.server.record.replicas, plan.server.watch.ready_pods) == (2, 2)


def test_a_new_share_makes_no_new_revision():
    before, now = (
        predictor_of(after(config(None), config(TRIAL | {"trafficPercent": share}))) for share in (10, 50)
    )
    assert now == before | {"canaryTrafficPercent": 50}


def test_a_changed_stable_revision_gets_every_request_first():
    plan = after(config(None), config(inference={"env": {"A": "1"}}))
    assert weights(plan) == STABLE
    assert "canaryTrafficPercent" not in predictor_of(plan)


def test_removing_the_canary_rolls_back():
    assert after(config(None), config(), config(None)).server.objects == after(config(None)).server.objects


def test_promotion_is_a_change_of_model_that_must_be_allowed():
    running, promoted = after(config(None), config()), {"preset": TRIAL["preset"], "servedModelName": STABLE}
    assert (
        "allowChanges"
        in problems_in(config(None, inference=promoted), deployed=running.deployed)["inference.preset"]
    )
    plan = plan_of(config(None, inference=promoted, allowChanges='["preset"]'), deployed=running.deployed)
    assert container_of(plan) == container_of(running)
    assert "canaryTrafficPercent" not in predictor_of(plan)


@pytest.mark.parametrize(
    ("own", "image"),
    [
        ({"image": "example.com/new:2"}, "example.com/new:2"),
        ({"engineVersion": "0.34.0"}, "vllm/vllm-openai:v0.34.0"),
    ],
)
def test_a_canary_may_try_an_image_alone(own, image):
    plan = after(config(None), config({"trafficPercent": 5, **own}))
    assert (weights(plan), container_of(plan)["image"]) == (STABLE, image)


def test_keep_for_is_left_to_knative_which_keeps_the_stable_revision():
    plan = plan_of(config(kserve={"minReplicas": 0}, loadTest=LOAD_TEST, keepFor="10m"))
    assert plan.job.keep_for is None
    assert (
        predictor_of(plan)["annotations"]["autoscaling.knative.dev/scale-to-zero-pod-retention-period"]
        == "600s"
    )
    assert ("test-mixes-revisions", PATH) in codes_of(plan.warnings)


@pytest.mark.parametrize(
    ("wrong", "path", "code"),
    [
        (config(TRIAL | {"preset": "qwen3-32b"}), PATH, "weights-do-not-fit"),
        (config(TRIAL | {"preset": "qwen"}), PATH, "unknown-preset"),
        (config(TRIAL | {"model": "a/b"}), PATH, "invalid-value"),
        (config({"trafficPercent": 10}), PATH, "invalid-value"),
        (config(TRIAL | {"trafficPercent": 101}), f"{PATH}.trafficPercent", "invalid-value"),
        (config(count=1), f"{PATH}.maxReplicas", "too-few-nodes"),
        (config(inference={"command": "serve"}), PATH, "no-effect"),
        (config(loadTest=LOAD_TEST, keepFor="10m"), "keepFor", "canary-keep-for"),
        (config(kserve={"minReplicas": 0}, loadTest=LOAD_TEST, keepFor="2h"), "keepFor", "canary-keep-for"),
    ],
)
def test_a_canary_that_cannot_work_is_an_error(wrong, path, code):
    assert (code, path) in errors_in(wrong)


def test_a_second_canary_needs_a_free_gpu():
    other = TRIAL | {"preset": "qwen2.5-7b-instruct-fp8"}
    assert ("gpu-in-use", PATH) in errors_in(config(other), deployed=after(config(None), config()).deployed)
    assert "FP8" in weights(after(*(config(canary, count=3) for canary in (None, TRIAL, other))))
