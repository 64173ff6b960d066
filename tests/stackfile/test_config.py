"""Values and keys as people write them."""

import json
import re

import pytest

from servefit.load.config.settings import MAX_WORKERS
from servefit.load.config.stages import MAX_STAGES
from servefit.plan.describe import as_json
from servefit.problems import InputError
from servefit.spec.units import GIB, to_number
from servefit.stackfile.config import parse_config
from servefit.stackfile.errors import MAX_MESSAGE, MAX_PROBLEMS
from servefit.stackfile.pulumi_yaml import MAX_BYTES, MAX_VALUES
from tests.stacks import LOAD_TEST, TOKEN, codes_of, config_of, errors_in, plan_of, problems_in

STAGE = {"users": 1, "duration": "1s"}


def spec_of(**changes):
    return parse_config(config_of(**changes))


def test_letter_case_in_names_makes_no_difference():
    def plan(spell):
        config = config_of(
            cluster={"provider": spell("gke"), "location": spell("us-central1-a")},
            resource={"instanceType": spell("g2-standard-8"), "taints": [f"a=b:{spell('NoExecute')}"]},
            inference={
                "preset": spell("qwen2.5-7b-instruct"),
                "engine": spell("vllm"),
                "dtype": spell("float16"),
            },
            loadTest={"protocol": spell("openai-chat"), "stages": [{"rate": 1, "duration": spell("1m")}]},
            allowChanges=[spell("instanceType")],
            **{"gcp:project": "my-project"},
        )
        planned = plan_of(config)
        return as_json(planned), planned.server.objects, planned.deployed, planned.spec.allow_changes

    assert plan(str.upper) == plan(str.lower) == plan(str)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("500ms", 0.5), ("30s", 30), ("2m", 120), ("1h30m", 5400), ("1.5h", 5400), (" 30 S", 30), ("0", 0)],
)
def test_a_duration(written, seconds):
    assert spec_of(keepFor=written).keep_for == seconds


@pytest.mark.parametrize(
    "written", ["30", "-1s", "1,5s", "1:30", "31d", "2 minutes", "s", "1e3s", "5s5", "true"]
)
def test_what_is_no_duration_is_refused_with_an_example(written):
    assert "30s" in problems_in(config_of(keepFor=written))["keepFor"]


@pytest.mark.parametrize(
    ("written", "size"),
    [
        ("24Gi", 24 * GIB),
        ("24GiB", 24 * GIB),
        ("24 gi", 24 * GIB),
        ("1.5Gi", 1.5 * GIB),
        ("16GB", 16e9),
        ("512M", 512e6),
    ],
)
def test_a_size_means_the_same_everywhere(written, size):
    machine = {"gpuCount": 0, "vcpu": 1, "memory": written}
    spec = spec_of(inference={"memory": written}, catalog={"machines": {"own": machine}})
    assert to_number(spec.inference.memory) == spec.catalog.machines["own"].memory == size


@pytest.mark.parametrize("written", [24, "24", "512m", "0Gi", "-1Gi", "1,5Gi", "24 gigs", True])
def test_what_is_no_size_is_refused_with_an_example(written):
    assert "24Gi" in problems_in(config_of(inference={"memory": written}))["inference.memory"]


@pytest.mark.parametrize(("written", "cores"), [(4, 4), ("4", 4), (0.5, 0.5), ("500m", 0.5)])
def test_a_quantity_of_cpu(written, cores):
    assert to_number(spec_of(inference={"cpu": written}).inference.cpu) == cores


def test_numbers_and_booleans_may_be_text_as_pulumi_config_set_stores_them():
    def spec(stored):
        return spec_of(
            resource={"count": stored(2), "spot": stored(True)},
            inference={"gpuMemoryUtilization": stored(0.85), "enforceEager": stored(False)},
            loadTest={
                "prompts": {"promptTokens": stored(64)},
                "stages": [{"rate": stored(2.5), "requests": stored(9)}],
            },
        )

    assert spec(json.dumps) == spec(str) == spec(lambda value: value)


def test_text_may_be_a_whole_number_or_a_boolean_but_no_fraction():
    assert spec_of(inference={"env": {"A": 1, "B": True}}).inference.env == {"A": "1", "B": "true"}
    fraction = config_of(inference={"engineVersion": 0.1})
    assert errors_in(fraction) == {("invalid-value", "inference.engineVersion")}


@pytest.mark.parametrize("written", [True, 1.5, "8,192", "8k"])
def test_what_is_no_whole_number_is_refused(written):
    config = config_of(inference={"maxModelLen": written})
    assert errors_in(config) == {("invalid-value", "inference.maxModelLen")}


def test_an_empty_key_counts_as_absent():
    empty = {"servefit:loadTest": "", "servefit:resource": '{"count": null, "taints": null}'}
    assert parse_config(config_of() | empty) == spec_of(resource=None)


@pytest.mark.parametrize(
    ("changes", "path", "hint"),
    [
        ({"inferense": {}}, "inferense", "inference"),
        ({"loadtest": {}}, "loadtest", "loadTest"),
        ({"hf_token": "x"}, "hf_token", "hfToken"),
        ({"inference": {"max_model_len": 1}}, "inference.max_model_len", "maxModelLen"),
        ({"inference": {"max-model-len": 1}}, "inference.max-model-len", "maxModelLen"),
        ({"inference": {"preset": {"nmae": "x"}}}, "inference.preset.nmae", "name"),
        (
            {"inference": {"instanceType": "x"}},
            "inference.instanceType",
            "resource.instanceType",
        ),
        ({"loadTest": {"users": 1}}, "loadTest.users", "loadTest.stages.users"),
        ({"loadTest": {"stages": [STAGE, {"user": 1}]}}, "loadTest.stages[1].user", "users"),
        ({"loadTest": {"slo": {"ttft_p95": "1s"}}}, "loadTest.slo.ttft_p95", "ttftP95"),
        ({"catalog": {"machines": {"a": {"vcpus": 1}}}}, "catalog.machines.a.vcpus", "vcpu"),
        ({"resource": {"zzz": 1}}, "resource.zzz", "instanceType, count"),
        ({"resource": {"count:2": 1}}, "resource.count", "key: value"),
        ({"resource.count": "2"}, "resource.count", "pulumi config set --path"),
        ({"other:loadTest": {}}, "other:loadTest", "servefit:loadTest"),
        ({"servfit:keepFor": "1m"}, "servfit:keepFor", "servefit:keepFor"),
        ({"inference": {"engine": "vlm"}}, "inference.engine", "vllm"),
        ({"cluster": {"provider": "\uff47\uff4b\uff45"}}, "cluster.provider", "gke"),
    ],
)
def test_a_mistyped_key_or_choice_suggests_the_right_one(changes, path, hint):
    assert re.search(rf"(?<![\w:]){re.escape(hint)}\b", problems_in(config_of(**changes))[path])


def test_the_keys_of_others_are_left_alone():
    assert spec_of(**{"kubernetes:cluster": "x", "datadog:apiKey": "x", "own:things": "{"}) == spec_of()


def test_all_errors_are_told_at_once():
    config = config_of(resource={"count": 0, "spot": "maybe"}, inference={"port": "x"}, keepFor="1")
    assert set(problems_in(config)) == {"resource.count", "resource.spot", "inference.port", "keepFor"}


def test_stages_and_workers_are_taken_up_to_their_limits():
    def config(more):
        return config_of(
            loadTest=LOAD_TEST | {"stages": [STAGE] * (MAX_STAGES + more), "workers": MAX_WORKERS + more}
        )

    assert plan_of(config(0)).job
    problems = problems_in(config(1))
    assert str(MAX_STAGES) in problems["loadTest.stages"]
    assert str(MAX_WORKERS) in problems["loadTest.workers"]


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("x" * MAX_BYTES, "1 MiB"),
        (str([1] * MAX_VALUES), "20,000"),
        ("[" * 50 + "]" * 50, "40"),
        ("[" * 10**5, "40"),
    ],
    ids=["bytes", "values", "depth", "depth beyond the parser's"],
)
def test_the_program_has_the_limits_of_a_file(text, limit):
    (message,) = problems_in(config_of(catalog=text)).values()
    assert limit in message
    assert [code for code, _ in errors_in(config_of(catalog=text))] == ["too-large"]


@pytest.mark.parametrize(
    ("changes", "code", "path"),
    [
        ({"inference": {"replicas": "9" * 400}}, "invalid-value", "inference.replicas"),
        ({"loadTest": LOAD_TEST | {"warmup": "720h"}, "keepFor": "1m"}, "test-too-long", "loadTest"),
        ({"loadTest": LOAD_TEST | {"tokenizer": "x" * 300}}, "unreadable-file", "x" * 200),
        (
            {"loadTest": LOAD_TEST | {"templatesPath": "~nobody-has-this-name/a"}},
            "bad-template",
            "loadTest.templatesPath",
        ),
        (
            {"cluster": {"provider": "local"}, "resource": None, "inference": {"gpus": 1}},
            "no-effect",
            "inference.gpus",
        ),
    ],
    ids=["huge number", "endless test", "long path", "unknown user", "GPUs that are not there"],
)
def test_what_planning_cannot_work_with_is_refused(changes, code, path):
    assert (code, path) in errors_in(config_of(**changes))


def test_an_error_stays_short():
    problems = problems_in(config_of(inference={"name": "X" * 10**5} | {f"k{n}": 1 for n in range(5000)}))
    assert len(problems) == MAX_PROBLEMS + 1
    assert max(map(len, problems.values())) <= MAX_MESSAGE


def test_a_secret_is_hidden_in_the_spec_and_loses_a_pasted_newline():
    spec = spec_of(hfToken=TOKEN + "\n", apiKey="[" + TOKEN)
    assert (spec.hf_token.get_secret_value(), spec.api_key.get_secret_value()) == (TOKEN, "[" + TOKEN)
    assert TOKEN not in repr(spec) + spec.model_dump_json()


def test_a_secret_under_a_key_that_would_expose_it_is_refused_unquoted():
    with pytest.raises(InputError) as raised:
        parse_config(config_of(inference={"name": TOKEN}), ["servefit:inference"])
    assert codes_of(raised.value.problems) == {("misplaced-secret", "inference")}
    assert TOKEN not in str(raised.value)
