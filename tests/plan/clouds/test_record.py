"""A cloud that has a record has everything else that is found by its name."""

import dataclasses
import tomllib

import pytest

from scripts.refresh_prices import LISTS
from servefit.catalog import Catalog
from servefit.catalog.clusters import cpu_machines
from servefit.runner.stopping import is_cloud_type
from servefit.spec.buckets import folder_at
from servefit.spec.clouds import CLOUD_OF, GCP, SELLERS, CloudFacts
from tests.stacks import ROOT


@pytest.mark.parametrize("missing", [field.name for field in dataclasses.fields(CloudFacts)])
def test_a_record_that_lacks_a_fact_cannot_be_made(missing):
    with pytest.raises(TypeError, match=missing):
        CloudFacts(**{key: value for key, value in vars(GCP).items() if key != missing})


@pytest.mark.parametrize("provider", CLOUD_OF)
def test_a_cloud_has_its_folders_and_is_known_to_the_runner_and_the_buckets(provider):
    facts = CLOUD_OF[provider]
    for path in ("servefit/plan/clouds/{}/plan.py", "components/{}/site.py", "servefit/testing/{}.py"):
        assert (ROOT / path.format(provider)).exists()
    assert (
        provider in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    )
    assert is_cloud_type(f"{facts.resource_types}module:Resource")
    assert folder_at(facts.bucket_urls.example.lower()).cloud == facts.name
    assert all(
        each.price_in(facts.usual_region).region == facts.usual_region for each in cpu_machines(facts.name)
    )


@pytest.mark.parametrize("name", SELLERS)
def test_a_seller_has_a_price_list_and_sells_machines_only_in_its_own_ways(name):
    assert name in LISTS
    ways = {way for each in Catalog().machines.values() if each.cloud == name for way in each.orders}
    assert ways == set(SELLERS[name].purchases)
