import json

import pytest

from servefit.report.page import comparison_page, report_page
from servefit.report.ranking import rank
from servefit.spec.variables import HIDDEN, without_values
from tests.report.results import SERVER, reading_of
from tests.stacks import LOAD_TEST, config_of, errors_in, plan_of

SECRET = "hunter2-hunter2"
IN_A_POD = {"spec": {"containers": [{"name": "server", "env": [{"name": "DB_PASS", "value": SECRET}]}]}}
PLACES = {
    "env": {"inference": {"env": {"DB_PASS": SECRET}}},
    "a variable with an engine's prefix": {"inference": {"env": {"VLLM_DB_LOGIN": SECRET}}},
    "a patch": {"pods": {"server": IN_A_POD}},
    "a command": {"inference": {"command": f"export DB_PASS='a {SECRET}'; exec ./serve"}},
}


def recorded(config, **stack):
    return plan_of(config, **stack).run.settings.context


@pytest.mark.parametrize("place", PLACES)
def test_a_result_holds_no_value_that_may_be_secret(place):
    context = json.dumps(recorded(config_of(loadTest=LOAD_TEST, **PLACES[place])))
    assert SECRET not in context and HIDDEN in context


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("VLLM_USE_DEEP_GEMM", "1", True),
        ("VLLM_ATTENTION_BACKEND", "FLASHINFER", True),
        ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", True),
        ("SGLANG_ENABLE_JIT_DEEPGEMM", "false", True),
        ("VLLM_API_KEY", "123456", False),
        ("VLLM_USAGE_STATS_SERVER", "https://stats.example.com", False),
        ("DOOR_CODE", "1234", False),
    ],
)
def test_only_tuning_variables_keep_their_values(name, value, kept):
    shown = without_values({"inference": {"env": {name: value}}})["inference"]["env"]
    assert shown == {name: value if kept else HIDDEN}


@pytest.mark.parametrize(
    ("key", "kept"), [("inference.env.MINE", {"MINE"}), ("inference.env", {"MINE", "OTHER"})]
)
def test_a_varied_variable_keeps_its_value(key, kept):
    config = config_of(loadTest=LOAD_TEST, inference={"env": {"MINE": "a", "OTHER": "b"}})
    env = recorded(config, varied=(key,))["stack"]["config"]["inference"]["env"]
    assert {name for name, value in env.items() if value != HIDDEN} == kept


def test_the_pages_of_an_earlier_releases_result_hide_the_values_too():
    def stored(name):
        config = {"inference": {"env": {"DB_PASS": SECRET + name}, "template": IN_A_POD}}
        server = SERVER | {"command": ["sh", "-c", f"DB_PASS={SECRET} serve"]}
        return reading_of(name, stack={"name": name, "provider": "gke", "config": config}, server=server)

    assert SECRET not in report_page(stored("a")) + comparison_page(rank([stored("a"), stored("b")]))


def test_a_stack_that_was_copied_from_a_result_needs_its_values_back():
    assert errors_in(config_of(inference={"env": {"DB_PASS": HIDDEN}})) == {("hidden-value", "inference")}
