"""The plan of a GKE stack. tests/components/clouds follows it into resources."""

import math
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from servefit.plan.clouds.gke import plan as gke
from servefit.plan.describe import as_lines
from tests.components.clouds.gke import stack_with
from tests.stacks import codes_of, errors_in, plan_of, problems_in, warnings_in

EXISTING = {"existing": "prod"}
TWO_ZONES = ["us-central1-a", "us-central1-b"]
G2, E2, FEE = 0.8536, 0.134, 0.10
NAT, NAT_NODE = 0.005, 0.0014


def cloud_of(**changes):
    return plan_of(stack_with(**changes)).cloud


def quota_of(**changes):
    return {need.metric: need.amount for need in cloud_of(**changes).quota}


@pytest.mark.parametrize(
    ("changes", "path", "code"),
    [
        ({"cluster": {"location": None}}, "cluster.location", "bad-location"),
        ({"cluster": {"location": "eastus"}}, "cluster.location", "bad-location"),
        ({"cluster": {"subnet": "nodes"}}, "cluster.network", "missing-key"),
        ({"cluster": EXISTING | {"privateNodes": True}}, "cluster.privateNodes", "no-effect"),
        (
            {"cluster": {"existing": {"name": "a", "resourceGroup": "b"}}},
            "cluster.existing.resourceGroup",
            "no-effect",
        ),
        ({"cluster": {"namespace": "team"}}, "cluster.namespace", "needs-existing-cluster"),
        ({"cluster": {"cpuInstanceType": "Standard_D4s_v5"}}, "cluster.cpuInstanceType", "unknown-machine"),
        (
            {"resource": {"instanceType": "Standard_NC24ads_A100_v4"}},
            "resource.instanceType",
            "machine-of-other-cloud",
        ),
        ({"resource": {"instanceType": "a3-highgpu-1g"}}, "resource.spot", "machine-not-sold"),
        ({"resource": {"instanceType": "a4x-highgpu-4g"}}, "resource.instanceType", "machine-not-sold"),
        ({"resource": {"zones": ["us-east1-b"]}}, "resource.zones", "bad-zone"),
        ({"resource": {"zones": TWO_ZONES, "count": 3}}, "resource.zones", "uneven-zones"),
        ({"resource": {"existingPool": "gpus"}}, "resource.existingPool", "needs-existing-cluster"),
        (
            {"cluster": EXISTING, "resource": {"existingPool": "gpus", "diskSize": "500Gi"}},
            "resource.diskSize",
            "no-effect",
        ),
        (
            {"resource": {"labelSelector": {"matchLabels": {"cloud.google.com/gke-spot": "true"}}}},
            "resource.labelSelector",
            "reserved-label",
        ),
        ({"loadTest": {"registry": "ghcr.io/me"}}, "loadTest.registry", "bad-registry"),
        ({"loadTest": {"outputBucket": "s3://results"}}, "loadTest.outputBucket", "bad-bucket"),
        ({"loadTest": {"outputBucket": 'gs://results/a"b'}}, "loadTest.outputBucket", "bad-bucket"),
    ],
)
def test_what_google_would_refuse_is_refused_at_its_key(changes, path, code):
    assert (code, path) in errors_in(stack_with(**changes))


def test_a_machine_that_is_sold_only_as_spot_passes_as_spot_or_in_the_users_pool():
    machine = {"instanceType": "a3-highgpu-1g"}
    assert cloud_of(resource=machine | {"spot": True}).pools.gpu.spot
    assert cloud_of(cluster=EXISTING, resource=machine | {"existingPool": "gpus"}).pools.gpu is None


def test_the_price_is_dated_and_that_of_every_pool_at_its_largest():
    cloud = cloud_of(resource={"count": 3}, loadTest={"workers": 8})
    assert cloud.pools.load.count > 1
    cpus = 1 + cloud.pools.load.count
    assert cloud.max_usd_hour == pytest.approx(3 * G2 + cpus * E2 + FEE + NAT + (3 + cpus) * NAT_NODE)
    assert re.search(r"3 x g2-standard-8 at \$0.854 \(on demand, us-central1, 20\d\d-", cloud.notes[0])
    assert cloud_of(cluster=EXISTING).max_usd_hour == pytest.approx(G2 + E2)


def test_the_limit_on_the_price_counts_more_than_the_gpus():
    assert cloud_of(maxHourlyUsd=1.24).max_usd_hour == pytest.approx(G2 + 2 * E2 + FEE + NAT + 3 * NAT_NODE)
    assert "$1.23" in problems_in(stack_with(maxHourlyUsd=1.2))["maxHourlyUsd"]


def test_an_unknown_price_passes_only_without_a_limit():
    unpriced = {"instanceType": "g2-standard-999"}
    assert "an unknown amount" in cloud_of(resource=unpriced).billing
    assert "unknown" in problems_in(stack_with(resource=unpriced, maxHourlyUsd=1000))["maxHourlyUsd"]


def test_the_billing_note_says_what_ends_the_gpus_bill():
    assert "Only `pulumi destroy` ends that, for the GPUs too" in cloud_of().billing
    assert "pool then empties. The rest, $0.38 an hour, bills until" in cloud_of(keepFor="10m").billing


def test_a_zone_that_lacks_the_gpu_is_warned_of_with_zones_that_have_it():
    """kubernetes-engine-samples 1738: pools in us-west4 were refused, as one zone had no such GPU."""
    region = {"location": "us-west4"}
    assert warnings_in(plan_of(stack_with(cluster=region))) == {}
    assert cloud_of(cluster=region).pools.gpu.zones == ("us-west4-a",)
    lacking = {
        "cluster.location": stack_with(cluster={"location": "us-west4-b"}),
        "resource.zones": stack_with(cluster=region, resource={"zones": ["us-west4-b"]}),
    }
    for path, config in lacking.items():
        assert warnings_in(plan_of(config))[path].endswith("one of us-west4-a, us-west4-c.")


def test_a_region_that_lacks_the_gpu_is_warned_of_with_regions_that_have_it():
    warning = warnings_in(plan_of(stack_with(cluster={"location": "africa-south1"})))["cluster.location"]
    assert re.search("Try .*us-central1", warning)


def test_a_chosen_zone_stands_when_the_table_of_zones_changes(monkeypatch):
    config = stack_with(cluster={"location": "us-central1"})
    first = plan_of(config)
    monkeypatch.setattr(gke, "zones_with", lambda _: frozenset({"us-central1-f"}))
    assert plan_of(config).cloud.pools.gpu.zones == ("us-central1-f",)
    assert plan_of(config, deployed=first.deployed).cloud.pools.gpu.name == first.cloud.pools.gpu.name


def test_private_nodes_on_the_users_network_are_warned_of_nat():
    assert ("needs-nat", "cluster.network") in codes_of(
        plan_of(stack_with(cluster={"network": "net"})).warnings
    )
    assert warnings_in(plan_of(stack_with(cluster={"network": "net", "privateNodes": False}))) == {}


def test_quota_counts_gpus_cpus_and_disks_of_every_pool():
    disk = cloud_of().pools.gpu.disk_gib
    others = {"GPUS_ALL_REGIONS": 2, "CPUS": 8, "CPUS_ALL_REGIONS": 8, "SSD_TOTAL_GB": 2 * disk + 2 * 50}
    assert quota_of(resource={"count": 2}) == others | {"NVIDIA_L4_GPUS": 2}
    assert quota_of(resource={"count": 2, "spot": True}) == others | {"PREEMPTIBLE_NVIDIA_L4_GPUS": 2}
    assert quota_of(cluster=EXISTING, resource={"existingPool": "gpus"}, loadTest=None) == {}


def test_n1_takes_cpu_quota_too_and_hyperdisk_none_for_ssds():
    assert quota_of(resource={"instanceType": "n1-standard-16-t4x2"})["CPUS"] == 16 + 8
    assert quota_of(resource={"instanceType": "g4-standard-48"})["SSD_TOTAL_GB"] == 2 * 50


def names_of(stack, project="servefit"):
    """Each with the most characters that Google allows it."""
    cloud = plan_of(stack_with(), name=stack, project=project).cloud
    return {
        cloud.name: 40,
        cloud.pools.gpu.name: 40,
        cloud.pools.load.name: 40,
        f"{cloud.account_stem}-nodes": 30,
        f"{cloud.account_stem}-build": 30,
        f"{cloud.bucket_stem}-results-0a1b2c3": 63,
    }


@settings(deadline=None, max_examples=40, database=None)
@given(st.from_regex(r"[A-Za-z0-9_.-]{1,100}", fullmatch=True))
@example("_")
@example("7")
@example("google-" + "x" * 90)
@example("G00GLE")
def test_names_obey_googles_rules_for_any_stack(stack):
    names = names_of(stack)
    for name, limit in names.items():
        assert re.fullmatch(f"[a-z][-a-z0-9]{{4,{limit - 2}}}[a-z0-9]", name)
    assert not re.search("g[o0]{2}gle", list(names)[-1])  # which no bucket's name may resemble


def test_stacks_with_names_alike_share_no_name():
    stacks = ["llama-3.1", "llama-3-1", "Llama_3.1", "x" * 60 + "a", "x" * 60 + "b"]
    names = [name for stack in stacks for project in ("one", "other") for name in names_of(stack, project)]
    assert len(set(names)) == len(names) == 6 * 2 * len(stacks)


def nat_note(**changes):
    return next((note for note in cloud_of(**changes).notes if note.startswith("Cloud NAT")), None)


def test_the_price_of_a_start_counts_each_nodes_download_through_nat():
    assert "about $1.09 for each start, with 24 GiB" in nat_note()  # 14.2 GiB of weights, and 10 of image
    assert "about $3.27 for each start" in nat_note(resource={"count": 3})
    assert "with 10 GiB" in nat_note(inference={"weightsPath": "/weights"})
    assert nat_note(cluster={"privateNodes": False}) is nat_note(cluster=EXISTING) is None


@pytest.mark.parametrize(
    ("machine", "zones"),
    [("g4-standard-48", "us-central1-b, us-central1-c, us-central1-f"), ("g4-standard-24", "us-central1-b")],
)
def test_g4_is_known_to_be_missing_from_the_usual_zone(machine, zones):
    warning = warnings_in(plan_of(stack_with(resource={"instanceType": machine})))["cluster.location"]
    assert warning.endswith(f"one of {zones}.")


def test_the_bucket_that_the_stack_deletes_cannot_hold_the_results():
    config = stack_with(loadTest={"outputBucket": f"gs://{cloud_of().bucket_stem}-work-0a1b2c3/results"})
    assert errors_in(config) == {("names-own-resource", "loadTest.outputBucket")}


def test_the_summary_prices_the_longest_that_the_test_can_take():
    plan = plan_of(stack_with(loadTest={"stages": None}))
    minutes = math.ceil(plan.run.test.planned_seconds / 60)
    assert (
        f"at most {minutes} minutes, which cost ${plan.cloud.max_usd_hour * minutes / 60:.2f}."
        in as_lines(plan)[-1]
    )
