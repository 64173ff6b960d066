"""What a stack costs where it is, and what the spending limits count."""

import pytest

from servefit.catalog import Catalog
from servefit.runner.budget import estimate_run
from tests.components.clouds.aks import on_aks
from tests.components.clouds.gke import stack_with
from tests.stacks import plan_of, problems_in

H100 = Catalog().machine("Standard_NC40ads_H100_v5")


def h100_in(location, **changes):
    return on_aks(cluster={"location": location}, resource={"instanceType": H100.name}, **changes)


@pytest.mark.parametrize("location", ["japaneast", "antarcticasouth"])
def test_both_limits_count_every_pool_at_the_ceiling_of_its_region(location):
    plan = plan_of(h100_in(location))
    pools = plan.cloud.pools.created
    most = sum(pool.count * pool.machine.price_in(location).ceiling_usd_hour for pool in pools)
    assert plan.cloud.max_usd_hour == estimate_run(plan).usd_hour == pytest.approx(most)
    assert plan_of(h100_in("eastus", maxHourlyUsd=most - 1))
    assert list(problems_in(h100_in(location, maxHourlyUsd=most - 0.01))) == ["maxHourlyUsd"]
    assert plan_of(h100_in(location, maxHourlyUsd=most + 0.01))


def test_the_plan_names_a_region_that_has_no_price_and_what_is_counted_for_it():
    cloud = plan_of(h100_in("antarcticasouth")).cloud
    assert "antarcticasouth" in cloud.notes[0]
    assert f"${H100.price_in('antarcticasouth').ceiling_usd_hour:.3f}" in cloud.notes[1]
    assert f"${cloud.max_usd_hour:.2f}" in cloud.billing


def test_a_users_price_lifts_the_ceiling():
    assert plan_of(h100_in("antarcticasouth", catalog={"prices": {H100.name: 5}}, maxHourlyUsd=6.5))


def test_flex_start_has_a_price_of_its_own():
    flex, usual = (
        plan_of(stack_with(resource={"instanceType": "a3-highgpu-8g", "flexStart": each}))
        for each in (True, False)
    )
    assert flex.cloud.max_usd_hour < 0.5 * usual.cloud.max_usd_hour
