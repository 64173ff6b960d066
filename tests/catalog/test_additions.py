import re
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from servefit.catalog import Catalog
from servefit.catalog.hardware import GpuSpeed
from servefit.fit import EngineArgs
from servefit.problems import InputError
from servefit.sizing import SizingRequest, choose, machines_for
from servefit.spec.catalog import CatalogAdditions

HOST = {"vcpu": 16, "memory": "64Gi"}


def catalog(**additions):
    return Catalog(CatalogAdditions.model_validate(additions))


def test_the_example_in_the_docs_works():
    page = (Path(__file__).parents[2] / "docs/catalog.md").read_text(encoding="utf-8")
    example = re.search(r"```yaml\n(servefit:catalog:.*?)```", page, re.DOTALL)[1]
    own = catalog(**yaml.safe_load(example)["servefit:catalog"])
    ranking = choose(SizingRequest(own.preset("support-8b").model, EngineArgs(), machines_for(own)))
    assert [(each.machine.name, each.fleet.usd_hour) for each in ranking.candidates[:2]] == [
        ("rack-l40s", 0.4),
        ("g2-standard-8", 0.54),
    ]


def test_an_addition_replaces_the_shipped_entry_for_this_catalog_alone():
    own = catalog(machines={"G2-Standard-8": {"gpu": "t4", **HOST}})
    assert own.machine("g2-standard-8").gpu.name == "T4"
    assert Catalog().machine("g2-standard-8").gpu.name == "L4"


@pytest.mark.parametrize("size", ["24Gi", "24GiB", " 24 GiB ", "24576Mi"])
def test_any_gpu_can_be_described(size):
    gpu = catalog(machines={"box": {"gpuMemory": size, "gpuCapability": 8.6, **HOST}}).machine("box").gpu
    assert (gpu.memory_mib, gpu.capability) == (24576, 8.6)


def test_a_gpu_has_the_speed_that_it_is_given_or_else_that_of_its_name():
    described = {"gpuMemory": "24Gi", "gpuCapability": 8.6, **HOST}
    given = described | {"gpu": "L4", "gpuSpeed": {"bandwidth": 936, "tflops": 71, "nvlink": 56}}
    own = catalog(machines={"given": given, "named": described | {"gpu": "L4"}, "unknown": described})
    assert own.machine("given").gpu.speed == GpuSpeed(936, 71, link_gb_s=56, nvlink=True)
    assert own.machine("named").gpu.speed == own.gpu("L4").speed
    assert own.machine("unknown").gpu.speed is None


def test_invalid_additions_are_reported_together():
    with pytest.raises(InputError) as raised:
        catalog(
            presets={"mine": {"repo": "a/b", "checkpointSize": "1Gi", "config": {}, "quantizes": "phi4"}},
            machines={"box": {"gpu": "L44", **HOST}},
            prices={"g2-standart-8": 1},
        )
    assert {problem.path: problem.code for problem in raised.value.problems} == {
        "catalog.presets.mine": "model-unreadable",
        "catalog.presets.mine.quantizes": "unknown-preset",
        "catalog.machines.box.gpu": "unknown-gpu",
        "catalog.prices.g2-standart-8": "unknown-machine",
    }
    assert all(f"{meant}?" in str(raised.value) for meant in ("phi-4", "L4", "g2-standard-8"))


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"gpu": "L4", "memory": 64}, "would mean bytes"),
        ({"gpuMemory": "24Gi"}, "together"),
        ({}, "set gpu, or"),
        ({"gpu": "L4", "gpuCount": 0}, "gpuCount is 0"),
        ({"gpu": "L4", "cloud": "gcp"}, "gkeAccelerator"),
    ],
)
def test_an_ambiguous_machine_is_refused(machine, cause):
    with pytest.raises(ValidationError, match=cause):
        catalog(machines={"box": HOST | machine})
