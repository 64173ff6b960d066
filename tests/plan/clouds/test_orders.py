"""Reservations and flex-start in the plan. tests/components/clouds follows them into resources."""

import pytest

from servefit.load.config.context import RunContext
from servefit.plan.clouds import stock
from servefit.plan.describe import as_lines
from tests.components.clouds.aks import GROUP, on_aks
from tests.components.clouds.gke import stack_with
from tests.stacks import LOAD_TEST, codes_of, config_of, errors_in, plan_of, problems_in, the, warnings_in

RESERVED, SHARED, FLEX = {"reservation": "ours"}, "projects/owner/reservations/ours", {"flexStart": True}
EXISTING = {"existing": "prod"}
each_order = pytest.mark.parametrize("order", [RESERVED, FLEX], ids=["reservation", "flexStart"])


def quota_of(config):
    return {need.metric: need.amount for need in plan_of(config).cloud.quota}


@pytest.mark.parametrize(
    ("config", "path", "code"),
    [
        (stack_with(resource=RESERVED | {"spot": True}), "resource", "invalid-value"),
        (stack_with(resource=RESERVED | FLEX), "resource", "invalid-value"),
        (stack_with(resource={"reservation": "a/../b"}), "resource.reservation", "bad-reservation"),
        (stack_with(resource={"reservation": GROUP}), "resource.reservation", "bad-reservation"),
        (
            stack_with(resource=RESERVED | {"instanceType": "auto"}),
            "resource.instanceType",
            "key-conflict",
        ),
        (stack_with(resource=RESERVED, cluster={"location": "us-central1"}), "resource.zones", "missing-key"),
        (
            stack_with(resource=RESERVED | {"existingPool": "a"}, cluster=EXISTING),
            "resource.reservation",
            "no-effect",
        ),
        (
            stack_with(resource=FLEX, loadTest={"stages": [{"users": 1, "duration": "170h"}]}),
            "resource.flexStart",
            "test-outlasts-nodes",
        ),
        (
            stack_with(resource={"instanceType": "a4-highgpu-8g"}),
            "resource.spot",
            "machine-not-sold",
        ),
        (on_aks(resource=RESERVED), "resource.reservation", "bad-reservation"),
        (on_aks(resource=FLEX), "resource.flexStart", "machine-not-sold"),
        (config_of(resource=RESERVED), "resource.reservation", "no-effect"),
    ],
)
def test_an_impossible_order_is_refused_at_its_key(config, path, code):
    assert (code, path) in errors_in(config)


def test_a_machine_that_is_not_known_to_be_reservable_only_warns():
    resource = {"instanceType": "Standard_ND96isr_H100_v5", "reservation": GROUP, "zones": ["1"]}
    assert (
        "not known to be sold by" in warnings_in(plan_of(on_aks(resource=resource)))["resource.reservation"]
    )


def test_a_reservation_holds_its_own_quota_unless_it_is_shared():
    usual, own = quota_of(stack_with()), quota_of(stack_with(resource=RESERVED))
    assert own == {key: amount for key, amount in usual.items() if "GPUS" not in key} != usual
    assert quota_of(stack_with(resource={"reservation": f"{SHARED}/reservationBlocks/b1"})) == usual
    assert quota_of(on_aks(resource={"reservation": GROUP})) == {"standardDSv5Family": 8, "cores": 8}


def test_flex_start_takes_the_quota_of_spot():
    quota = quota_of(stack_with(resource=FLEX))
    assert quota == quota_of(stack_with(resource={"spot": True}))
    assert quota["PREEMPTIBLE_NVIDIA_L4_GPUS"] == 1


@pytest.mark.parametrize(("order", "label"), [(RESERVED, "for a reservation"), (FLEX, "for flex-start")])
def test_the_on_demand_price_stands_in_and_is_labelled_in_the_plan_and_the_result(order, label):
    plan = plan_of(stack_with(resource=order))
    assert plan.cloud.max_usd_hour == plan_of(stack_with()).cloud.max_usd_hour
    assert f"at $0.854 (on-demand price {label}" in "".join(as_lines(plan))
    price = RunContext.model_validate(plan.run.settings.context).price
    assert price.stands_for == plan.spec.resource.purchase


def test_a_machine_without_an_on_demand_price_is_not_given_the_spot_price():
    b200 = RESERVED | {"instanceType": "a4-highgpu-8g"}
    assert plan_of(stack_with(resource=b200)).cloud.max_usd_hour is None
    assert "maxHourlyUsd" in problems_in(stack_with(resource=b200, maxHourlyUsd=500))
    priced = plan_of(stack_with(resource=b200, catalog={"prices": {"a4-highgpu-8g": 70}}))
    assert 70 < priced.cloud.max_usd_hour < 71


def test_a_replica_across_nodes_gets_no_new_flex_start_pool():
    """Google's page on queued provisioning asks for that wherever nodes must run at the same time."""
    resource, inference = {"instanceType": "g2-standard-8", "count": 2}, {"preset": "qwen3-14b"}
    assert plan_of(stack_with(resource=resource, inference=inference)).compute.nodes_per_replica == 2
    problem = ("flex-start-across-nodes", "resource.flexStart")
    assert errors_in(stack_with(resource=resource | FLEX, inference=inference)) == {problem}
    theirs = stack_with(
        resource=resource | FLEX | {"existingPool": "gpus"}, inference=inference, cluster=EXISTING
    )
    assert problem in codes_of(plan_of(theirs).warnings)
    assert problem not in codes_of(plan_of(stack_with(resource=resource | FLEX)).warnings)


def test_auto_may_choose_a_machine_that_is_not_sold_on_demand():
    def chosen(**order):
        cheap = {"prices": {"a3-highgpu-1g": 0.01}}
        return plan_of(
            stack_with(resource={"instanceType": "auto"} | order, catalog=cheap)
        ).compute.instance_type

    assert chosen(**FLEX) == "a3-highgpu-1g" != chosen()


@pytest.mark.parametrize("keep_for", [None, "10m"])
def test_the_bill_of_a_reservation_is_not_said_to_end(keep_for):
    billing = plan_of(stack_with(resource=RESERVED, keepFor=keep_for)).cloud.billing
    assert "Neither `keepFor` nor `destroy` stops that" in billing
    assert "for the GPUs too" not in billing


@pytest.mark.parametrize(("timeout", "wait_s"), [(None, 7200), ("12h", 43200)])
def test_every_deadline_leaves_room_for_the_queue(timeout, wait_s):
    usual = plan_of(stack_with())
    plan = plan_of(stack_with(resource=FLEX, inference={"schedulingTimeout": timeout}))
    assert plan.server.watch.scheduling_timeout == wait_s
    assert plan.server.ready_s == usual.server.ready_s + wait_s
    assert plan.run.deadline_s == pytest.approx(usual.run.deadline_s + wait_s, abs=300)
    alone = plan_of(stack_with(resource=FLEX, inference={"schedulingTimeout": timeout}, loadTest=None))
    deployment = the(alone.server.objects, "Deployment")
    assert deployment["spec"]["progressDeadlineSeconds"] == plan.server.ready_s
    assert deployment["metadata"]["annotations"]["pulumi.com/timeoutSeconds"] == str(plan.server.ready_s)


def test_the_users_own_flex_start_nodes_are_waited_for():
    theirs = stack_with(cluster=EXISTING, resource=FLEX | {"existingPool": "gpus"})
    for config in (theirs, config_of(resource=FLEX, loadTest=LOAD_TEST)):
        assert plan_of(config).server.watch.scheduling_timeout == 7200


@each_order
@pytest.mark.parametrize("recorded", [True, False], ids=["today", "before-these-keys"])
def test_a_deployed_pool_is_replaced_only_with_leave(order, recorded):
    (key,) = order
    first = plan_of(stack_with())
    guarded = {name: value for name, value in first.deployed.guarded.items() if recorded or name != key}
    before = first.deployed.model_copy(update={"guarded": guarded})
    assert plan_of(stack_with(), deployed=before).cloud.pools.gpu.deployed
    assert (
        f"allowChanges: [{key}]"
        in problems_in(stack_with(resource=order), deployed=before)[f"resource.{key}"]
    )
    changed = plan_of(stack_with(resource=order, allowChanges=[key]), deployed=before)
    assert changed.cloud.pools.gpu.name != first.cloud.pools.gpu.name
    assert list(problems_in(stack_with(), deployed=changed.deployed)) == [f"resource.{key}"]
    assert plan_of(stack_with(resource=order), deployed=before.without_choices())


def advice_for(config):
    return stock.sold_out(plan_of(config).cloud.pools.gpu, "us-central1", ["us-central1-b"], [])


def test_a_stock_out_names_the_other_ways_that_the_machine_is_sold():
    assert "`reservation` to one of yours or `flexStart: true`" in advice_for(stack_with())
    assert "remove it to buy on demand" in advice_for(stack_with(resource={"spot": True}))
    small_h100 = advice_for(stack_with(resource={"instanceType": "a3-highgpu-1g", "spot": True}))
    assert "replace it with `flexStart: true`. Or run" in small_h100
    assert "`reservation` to one of yours, under" in advice_for(on_aks())


def test_a_full_reservation_names_no_other_zone():
    assert "us-central1-b" in advice_for(stack_with())
    assert "us-central1-b" not in advice_for(stack_with(resource=RESERVED))
