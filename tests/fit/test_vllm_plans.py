"""Compares the cache with the real vLLM's plans, which scripts/cpu-vllm/record_plans.py recorded."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from servefit.catalog import model_from_config
from servefit.fit.cache import cache_cost
from servefit.fit.engines import VLLM_VERSION, engine_for
from servefit.fit.features import Features
from servefit.fit.launch import EngineArgs, ResolvedArgs
from tests.fit.helpers import CATALOG

CASES = json.loads(Path(__file__).with_name("vllm-plans.json").read_bytes())
GPU = CATALOG.gpus["H200"]


def read(name):
    return model_from_config(name, name, CASES[name]["config"], CASES[name]["vllm"]["parameters"] / 2**29)


@pytest.mark.parametrize("name", CASES)
def test_the_cache_is_planned_as_vllm_plans_it(name):
    model, settings, planned = read(name), CASES[name]["settings"], CASES[name]["vllm"]
    assert planned["version"] == VLLM_VERSION
    engine = engine_for("vllm", None, GPU, model)
    if CASES[name].get("cpu_kernels"):
        engine = replace(engine, checkpoints_states=False)
    features = Features(prefix_caching=settings.get("enable_prefix_caching", True))
    launch = EngineArgs(max_num_batched_tokens=settings["max_num_batched_tokens"], features=features)
    args = ResolvedArgs(model, GPU, engine, launch, "bfloat16", 0.9, settings["max_model_len"])
    cost = cache_cost(args, range(model.layers))

    request_gib = planned["cache_gib"] / planned["requests"] if planned["requests"] else 0
    assert cost.peak_gib(args.length) == pytest.approx(request_gib, rel=0.01)
    if model.has_states:  # the count of blocks limits maxNumSeqs
        assert planned["cache_gib"] / cost.block_gib == pytest.approx(planned["blocks"], rel=0.01)


@pytest.mark.parametrize("name", [name for name in CASES if not read(name).assumed])
def test_a_known_family_has_the_parameters_that_vllm_builds(name):
    assert read(name).parameters == pytest.approx(CASES[name]["vllm"]["parameters"], rel=0.02)
