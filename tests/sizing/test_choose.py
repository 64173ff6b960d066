from dataclasses import replace

import pytest

from servefit.fit import EngineArgs, check_fit
from servefit.sizing import choose, machines_for
from servefit.spec.clouds import ON_DEMAND, SPOT
from tests.fit.helpers import CATALOG, LLAMA_8B, check, model, node
from tests.sizing.helpers import MACHINES, request

HEAVY = {"rate": 20, "prompts": {"promptTokens": 3000, "outputTokens": 300}, "slo": {"tpotP95": "50ms"}}
LIGHT = {"rate": 1}


def rank(preset, load=None, machines=MACHINES, **options):
    return choose(request(preset, machines, load=load, **options))


def test_a_heavy_load_needs_large_gpus_and_the_cheapest_that_fits_is_rejected():
    ranking = rank("qwen3-32b", HEAVY, machines_for(CATALOG, "gcp"), finalists=3)
    l4s = next(each for each in ranking.rejected if each.machine.name == "g2-standard-48").nearest
    assert (l4s.capacity.amount, l4s.capacity.limit) == (0, "tpotP95")
    h100 = next(each for each in ranking.finalists if each.machine.name == "a3-highgpu-8g")
    assert (h100.fleet.nodes, h100.fleet.replicas * h100.verdict.gpus_per_node) == (2, 16)
    assert h100.fleet.replicas > h100.fleet.nodes


@pytest.mark.parametrize("load", [HEAVY, LIGHT, {"users": 200, "slo": {"ttftP95": "2s"}}])
def test_every_candidate_fits_sustains_the_load_and_has_no_node_to_spare(load):
    candidates = rank("qwen3-32b", load).candidates
    prices = [each.fleet.usd_month for each in candidates if each.price]
    assert len(prices) > 10
    assert prices[1:] == sorted(prices[1:])
    assert prices[0] == min(each.fleet.usd_month for each in candidates if each.price and not each.is_frozen)
    for each in candidates:
        fleet, amount = each.fleet, load.get("rate") or load["users"]
        assert check_fit(model("qwen3-32b"), each.machine, 1, each.verdict.launch).fits
        assert each.verdict.gpus_per_node * each.replicas_per_node <= each.machine.gpu_count
        assert fleet.capacity * (1 - 1 / fleet.nodes) < amount <= fleet.capacity
        assert each.nodes_range[0] <= fleet.nodes <= each.nodes_range[1]


def test_a_light_load_takes_the_cheapest_machine_and_is_no_close_call():
    ranking = rank("qwen2.5-7b-instruct", LIGHT)
    assert (ranking.best.machine.name, ranking.best.fleet.nodes) == ("g2-standard-4", 1)
    assert not any(each.too_close_to_call for each in ranking.candidates)


@pytest.mark.parametrize(("dearer", "too_close"), [(1.15, True), (1.4, False)])
def test_a_candidate_within_the_error_of_the_first_is_too_close_to_call(dearer, too_close):
    load = HEAVY | {"rate": 2000}
    first, other = rank("qwen3-32b", load, ["a2-highgpu-8g", "a2-ultragpu-8g"], finalists=2).candidates
    repriced = replace(other.machine, own_usd_hour=dearer * first.fleet.usd_hour / other.fleet.nodes)
    candidates = rank("qwen3-32b", load, [first.machine, repriced], finalists=2).candidates
    assert [each.too_close_to_call for each in candidates] == [False, too_close]


def test_a_fleet_that_is_nearly_full_is_too_close_to_a_rival_that_costs_a_little_more():
    first = rank("qwen3-32b", HEAVY, ["a2-ultragpu-2g"]).best
    load = HEAVY | {"rate": 0.88 * 12 * first.capacity.amount * first.replicas_per_node}
    first, other = (rank("qwen3-32b", load, [name]).best for name in ("a2-ultragpu-2g", "a3-highgpu-8g"))
    repriced = replace(other.machine, own_usd_hour=1.04 * first.fleet.usd_hour / other.fleet.nodes)
    assert rank("qwen3-32b", load, [first.machine, repriced], finalists=2).candidates[1].too_close_to_call


def test_a_small_model_gets_a_replica_on_each_gpu_unless_the_layout_is_set():
    def per_node(**fixed):
        return rank("qwen3-0.6b", LIGHT, ["g2-standard-48"], **fixed).best.replicas_per_node

    assert [per_node(), per_node(launch=EngineArgs(tensor_parallel=2)), per_node(gpus=4)] == [4, 2, 1]


def test_a_replica_spans_nodes_only_when_allowed_however_many_there_are():
    assert not rank("deepseek-r1", LIGHT, ["a3-highgpu-8g"], nodes=4).nearest
    fleet = rank("deepseek-r1", LIGHT, ["a3-highgpu-8g"], nodes_per_replica=2).best.fleet
    assert (fleet.nodes, fleet.replicas) == (2, 1)


def test_on_fixed_nodes_those_that_sustain_the_load_come_first():
    sustains = [each.sustains_the_load for each in rank("qwen3-32b", HEAVY | {"rate": 6}, nodes=1).candidates]
    assert sustains == sorted(sustains, reverse=True)
    assert set(sustains) == {True, False}


@pytest.mark.parametrize(
    ("preset", "gpu"), [("qwen3-0.6b", "V100-16GB"), (f"{LLAMA_8B}-w8a8", "RTX-PRO-6000")]
)
def test_a_gpu_that_the_engine_cannot_use_is_rejected_for_that_reason(preset, gpu):
    (rejected,) = rank(preset, LIGHT, [node(gpu)]).rejected
    assert check(preset, node(gpu)).problems[0].message.startswith(rejected.reason)


@pytest.mark.parametrize("load", [None, LIGHT])
def test_a_cloud_where_servefit_creates_nothing_is_ranked_apart_unless_it_is_the_only_one(load):
    ranking = rank("qwen3-14b", load)
    assert {each.machine.cloud for each in ranking.candidates} == {"gcp", "azure"}
    assert {each.machine.cloud for each in ranking.elsewhere} == {"aws"}
    assert rank("qwen3-14b", load, machines_for(CATALOG, "aws")).best.machine == ranking.elsewhere[0].machine


@pytest.mark.parametrize("purchase", [ON_DEMAND, SPOT])
@pytest.mark.parametrize("cloud", ["gcp", "azure"])
def test_without_a_load_what_is_sold_is_ranked_cheapest_first(cloud, purchase):
    candidates = rank(LLAMA_8B, machines=machines_for(CATALOG, cloud, purchase), purchase=purchase).candidates
    prices = [each.fleet.usd_hour for each in candidates]
    known = sorted(price for price in prices if price is not None)
    assert known
    assert prices[: len(known)] == known
    for each in candidates:
        assert (each.verdict.fits, each.machine.cloud, each.machine.successor) == (True, cloud, None)
        assert each.machine.is_sold(purchase)


@pytest.mark.parametrize("launch", [EngineArgs(), EngineArgs(quantization="fp8")])
@pytest.mark.parametrize("preset", [LLAMA_8B, "gpt-oss-120b", "qwen3-235b-a22b-fp8"])
def test_a_ranking_leaves_out_no_machine_that_fits_without_a_warning(preset, launch):
    ranking = rank(preset, launch=launch)
    ranked = {each.machine.name for each in (*ranking.candidates, *ranking.elsewhere)}
    for machine in MACHINES:
        verdict = check(preset, machine, quantization=launch.quantization)
        assert machine.name in ranked or not verdict.fits or verdict.warnings


def test_a_machine_is_judged_alike_among_others_and_alone():
    ranking = rank(LLAMA_8B, LIGHT, finalists=6)
    for each in (*(each for each in ranking.candidates if each.is_simulated), ranking.elsewhere[0]):
        alone = rank(LLAMA_8B, LIGHT, [each.machine]).best
        assert (alone.verdict.launch, alone.fleet) == (each.verdict.launch, each.fleet)


def test_a_replica_over_several_nodes_is_priced_for_all():
    best = rank("deepseek-r1", machines=["a3-highgpu-8g"], nodes_per_replica=2).best
    assert best.fleet.usd_hour == 2 * best.price.usd_hour
