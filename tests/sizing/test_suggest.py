import pytest

from servefit.fit import EngineArgs
from servefit.sizing import cheaper_quantized, choose, machines_for, suggest
from tests.fit.helpers import CATALOG, LLAMA_8B, check, node
from tests.sizing.helpers import request


def suggestions(preset, machine, **launch):
    machine = CATALOG.machine(machine) or node(machine)
    return suggest(request(preset, launch=EngineArgs(**launch)), machine, CATALOG)


def outcome(suggestion):
    asked = suggestion.request
    machine = suggestion.machine
    return vars(asked.launch) | {
        "model": asked.model.name,
        "machine": machine.name,
        "cloud": machine.cloud,
        "nodes": asked.nodes_per_replica,
    }


@pytest.mark.parametrize(
    ("preset", "machine", "launch", "expected"),
    [
        (LLAMA_8B, "g2-standard-8", {"max_model_len": 65536}, {"model": f"{LLAMA_8B}-w8a8"}),
        (LLAMA_8B, "g2-standard-8", {"max_model_len": 65536}, {"machine": "g2-standard-24"}),
        (LLAMA_8B, "g2-standard-8", {"max_model_len": 32768}, {"kv_cache_dtype": "fp8"}),
        ("phi-2", "g2-standard-8", {"max_model_len": 4096}, {"max_model_len": 2048}),
        ("phi-4", "g2-standard-48", {"tensor_parallel": 4}, {"tensor_parallel": None}),
        ("phi-2", "n1-standard-8-v100x1", {}, {"engine_version": "0.19.1"}),
        ("deepseek-r1", "a3-highgpu-8g", {}, {"nodes": 2}),
    ],
)
def test_the_nearest_remedies_are_suggested(preset, machine, launch, expected):
    assert any(expected.items() <= outcome(each).items() for each in suggestions(preset, machine, **launch))


@pytest.mark.parametrize(("machine", "cloud"), [("Standard_NC4as_T4_v3", "azure"), ("L4", "gcp")])
def test_another_machine_is_on_the_same_cloud_or_on_a_named_one_that_servefit_can_use(machine, cloud):
    (other,) = (each for each in suggestions("qwen3-14b", machine) if machine not in each.machine.name)
    assert other.machine.cloud == cloud
    assert (cloud in other.message) == (machine == "L4")


def test_the_context_suggested_is_the_longest_that_is_no_close_call():
    length = suggestions(LLAMA_8B, "g2-standard-8", max_model_len=131072)[0].request.launch.max_model_len
    assert not check(LLAMA_8B, "g2-standard-8", max_model_len=length).close_call
    assert check(LLAMA_8B, "g2-standard-8", max_model_len=length + 256).close_call


def test_nothing_is_suggested_for_a_fit_or_for_bad_input():
    assert suggestions(LLAMA_8B, "g2-standard-8") == []
    assert suggestions(LLAMA_8B, "g2-standard-8", dtype="int3") == []


def test_a_quantized_copy_is_named_only_if_it_is_much_cheaper():
    def copy(preset, load):
        asked = request(preset, machines_for(CATALOG, "azure"), load=load)
        return cheaper_quantized(asked, choose(asked).best, CATALOG)

    chat = {"users": 16, "prompts": {"promptTokens": 1000, "outputTokens": 300}, "slo": {"tpotP95": "50ms"}}
    assert copy("llama-3.3-70b-instruct", chat)[0].quantizes == "llama-3.3-70b-instruct"
    assert copy("qwen3-4b-instruct", {"rate": 1}) is None
