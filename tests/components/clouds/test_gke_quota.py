import pytest
from google.api_core.exceptions import Forbidden
from google.auth.credentials import AnonymousCredentials

from components.gke.quota import read_nodes, read_quotas
from servefit.plan.clouds.gke.quota import RunningNode
from servefit.plan.clouds.preflight import Quota, cause_of
from tests.providers.fake_google import Google, pointed_at

PROJECT = "/compute/v1/projects/p"
ZONE = "https://www.googleapis.com/compute/v1/projects/p/zones/us-east1-b"


@pytest.fixture
def google():
    with Google() as server, pointed_at(server.url):
        yield server


def test_the_projects_quotas_come_with_the_regions(google):
    google.pages = {
        (PROJECT, None): {"quotas": [{"metric": "GPUS_ALL_REGIONS", "limit": 1.0, "usage": 0.0}]},
        (f"{PROJECT}/regions/us-east1", None): {"quotas": [{"metric": "CPUS", "limit": 24.0, "usage": 8.0}]},
    }
    found = read_quotas(AnonymousCredentials(), "p", "us-east1")
    assert found == {"GPUS_ALL_REGIONS": Quota(1, 0), "CPUS": Quota(24, 8)}


def test_nodes_are_read_from_every_page_and_only_from_the_region(google):
    cpus = {
        "machineType": f"{ZONE}/machineTypes/e2-standard-4",
        "disks": [{"boot": True, "diskSizeGb": "50"}],
    }
    gpus = {
        "machineType": f"{ZONE}/machineTypes/a2-ultragpu-1g",
        "guestAccelerators": [
            {"acceleratorType": f"{ZONE}/acceleratorTypes/nvidia-a100-80gb", "acceleratorCount": 1}
        ],
        "scheduling": {"provisioningModel": "SPOT"},
        "disks": [{"boot": True, "diskSizeGb": "100"}, {"boot": False, "diskSizeGb": "375"}],
    }
    first = {
        "zones/us-east1-b": {"instances": [cpus]},
        "zones/us-east1-c": {"warning": {"code": "NO_RESULTS"}},
    }
    second = {"zones/us-east1-b": {"instances": [gpus]}, "zones/us-east10-b": {"instances": [cpus]}}
    google.pages = {
        (f"{PROJECT}/aggregated/instances", None): {"items": first, "nextPageToken": "2"},
        (f"{PROJECT}/aggregated/instances", "2"): {"items": second},
    }
    assert list(read_nodes(AnonymousCredentials(), "p", "us-east1", {"servefit-stack": "a"})) == [
        RunningNode("e2-standard-4", "", 0, spot=False, disk_gib=50),
        RunningNode("a2-ultragpu-1g", "nvidia-a100-80gb", 1, spot=True, disk_gib=100),
    ]
    assert {query["filter"] for query in google.queries} == {'(labels.servefit-stack = "a")'}


def test_a_refusal_comes_in_googles_words(google):
    google.refusals = [("GET", 403, "Compute Engine API has not been used\nin project p before.")]
    with pytest.raises(Forbidden) as raised:
        read_quotas(AnonymousCredentials(), "p", "us-east1")
    assert cause_of(raised.value) == "Compute Engine API has not been used in project p before."
