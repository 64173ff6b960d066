"""`servefit fit` with a load."""

import re
from pathlib import Path

import pytest
import yaml

from servefit.load.config.slo import Slo
from servefit.plan.check import check
from servefit.runner.project import Project
from servefit.runner.shortlist import shortlist

CASE = "qwen3-32b --rate 20 --prompt-tokens 3000 --output-tokens 300 --slo tpotP95=50ms"
FILE = Path("stacks/Pulumi.mine.yaml")


def errors_of(found):
    return [(each["code"], each["path"]) for each in found["problems"]]


def test_machines_are_ranked_by_the_price_of_the_load(fit):
    status, found = fit(f"{CASE} --json")
    machines, best = found["machines"], found["machines"][0]
    prices = [each["usd_month"] for each in machines if each["usd_month"]]
    assert (status, found["predicted"], prices) == (0, True, sorted(prices))
    assert {each["cloud"] for each in machines} == {"gcp", "azure"}
    assert {each["cloud"] for each in found["other_clouds"]} == {"aws"}
    assert min(each["capacity"] for each in machines) >= 20
    assert best["usd_month"] == pytest.approx(best["usd_hour"] * best["nodes"] * 730)
    millions_a_month = 20 * 300 * 3600 * 730 / 1e6
    assert best["usd_per_million_tokens"] == pytest.approx(best["usd_month"] / millions_a_month)
    assert "L4" not in best["hardware"]
    assert "g2-standard-48" in [each["instance_type"] for each in found["fell_out"]]


def test_the_text_says_what_the_json_does_and_ends_with_the_command(fit):
    _, found = fit(f"{CASE} --json")
    status, text = fit(CASE)
    best, headline = found["machines"][0], text.split("\n\n")[1]
    assert (status, "prediction" in headline, len(text.splitlines()) <= 24) == (0, True, True)
    assert f"{best['nodes']} x {best['instance_type']} " in headline
    assert any(line.endswith("close") for line in text.splitlines())
    assert found["assumptions"][0] in text
    assert "`--write-stack stacks/Pulumi.qwen3-32b-20rps.yaml`" in text
    assert text.splitlines()[-1].strip() == found["command"]
    assert re.fullmatch(
        r"servefit run qwen3-32b-20rps --shortlist \d --one-replica --rate 20", found["command"]
    )


def test_a_much_cheaper_quantized_copy_is_mentioned(fit):
    words = "llama-3.3-70b-instruct --users 4"
    _, found = fit(f"{words} --json")
    assert found["quantized"]["usd_month"] <= 0.7 * found["machines"][0]["usd_month"]
    assert found["quantized"]["preset"] in fit(words)[1]


@pytest.mark.parametrize(
    "words",
    [
        CASE,
        f"{CASE} --cloud gcp",
        f"{CASE} --cloud gcp --spot --kv-cache-dtype fp8 --max-model-len 4k --no-enable-prefix-caching",
        f"{CASE} --cloud aws",
        f"{CASE} --instance-type a3-highgpu-8g",
        "qwen3-8b --users 300 --slo ttftP95=1.5s --slo itlP99=200ms",
        "qwen3-8b --rate 0.001 --prompt-tokens 30000",
        "qwen3-8b --users 1 --instance-type g2-standard-8 --prompt-tokens 9000",
        "qwen3-32b --users 1",
        "qwen3-32b --users 40 --engine sglang",
        "Qwen/Qwen3-8B --rate 2.5",
        "llama-2-7b --rate 1",
        "qwen3-32b --users 400 --instance-type g2-standard-96",
        "qwen3-8b --rate 5 --prompt-tokens 100-9k",
        "deepseek-r1 --users 8 --nodes 2 --cloud gcp",
    ],
)
def test_the_written_stack_deploys_what_was_recommended(fit, words):
    status, found = fit(f"{words} --write-stack {FILE} --json")
    assert (status, found["problems"]) == (0, [])
    checked, best = check(FILE), found["machines"][0]
    assert checked.problems == ()
    assert [each for each in checked.warnings if each.path.startswith("loadTest")] == []
    config = yaml.safe_load(FILE.read_text())["config"]
    assert config["servefit:resource"]["instanceType"] == best["instance_type"]
    assert config["servefit:resource"]["count"] == best["nodes"]
    assert (config["servefit:cluster"]["provider"] == "kubernetes") == ("aws" in words)
    compute = checked.plan.compute
    assert compute.count // compute.nodes_per_replica * compute.pods_per_node == best["replicas"]
    assert compute.verdict.launch.as_json() == best["launch"]


def test_the_command_measures_the_recommended_machine_first_and_on_one_node(fit):
    _, found = fit(f"llama-3.3-70b-instruct --rate 10 --cloud gcp --write-stack {FILE} --json")
    assert found["command"].startswith("servefit run mine --shortlist ")
    FILE.write_text(re.sub(r", nodesPerReplica: 1\b", "", FILE.read_text()))  # as an earlier release wrote it
    project = Project.find()
    assert project.spec("mine").resource.nodes_per_replica is None
    variants = shortlist(project, "mine", 3, None, print)
    computes = [project.plan("mine", changes=project.changes("mine", each)).compute for each in variants]
    assert computes[0].instance_type == found["machines"][0]["instance_type"]
    assert [each.nodes_per_replica for each in computes] == [1, 1, 1]


def test_an_embedder_gets_the_default_length_of_its_load_test(fit):
    status, found = fit("all-minilm-l6-v2 --rate 10 --json")
    assert (status, found["load"]["prompt_tokens"], found["load"]["output_tokens"]) == (0, 128, 0)


@pytest.mark.parametrize("flags", ["--dtype half", "--kv-cache-dtype bfloat16", "--max-model-len auto"])
def test_what_fit_accepts_it_can_write(fit, flags):
    assert fit(f"qwen3-4b --rate 1 --cloud gcp {flags} --write-stack {FILE}")[0] == 0


def test_a_project_file_that_ends_in_yml_is_found(fit):
    Path("Pulumi.yaml").rename("Pulumi.yml")
    _, found = fit("qwen3-4b --rate 1 --cloud azure --write-stack stacks/Pulumi.mine.yml --json")
    assert (found["command"].split()[2], len(found["next_steps"])) == ("mine", 1)
    _, found = fit(f"qwen3-4b --rate 1 --cloud azure --write-stack {FILE} --json")
    moves = [step for step in found["next_steps"] if str(FILE) in step]
    assert [step.endswith(".yml.") for step in moves] == [True]


def test_flags_that_servefit_sets_itself_are_left_out_of_the_stack_with_a_warning(fit):
    status, found = fit(f"qwen3-4b --rate 1 --cloud gcp --port 9000 --write-stack {FILE} --json")
    assert (status, "9000" in FILE.read_text()) == (0, False)
    assert "flags-left-out" in [each["code"] for each in found["warnings"]]


def test_a_load_may_be_larger_than_one_test_can_send(fit):
    status, found = fit("qwen3-8b --users 50000 --json")
    assert (status, found["machines"][0]["capacity"] >= 50000) == (0, True)


def test_a_named_machine_keeps_the_verdicts_keys_and_exit_status(fit):
    words = "llama-3.1-8b-instruct --instance-type g2-standard-96 --rate 10 --json"
    status, found = fit(words)
    (row,) = found["machines"]
    assert (status, found["fits"], found["warnings"]) == (0, True, [])
    assert row["nodes"] == 1 < found["predicted_capacity"]["replicas_needed"] <= row["replicas"]
    status, found = fit(f"{words} --slo tpotP95=1ms")
    assert (status, found["machines"], found["predicted_capacity"]["replicas_needed"]) == (0, [], None)


def test_the_written_stack_keeps_the_error_rate(fit):
    fit(f"qwen3-8b --rate 1 --slo maxErrorRate=0.05 --write-stack {FILE}")
    assert yaml.safe_load(FILE.read_text())["config"]["servefit:loadTest"]["slo"] == {"maxErrorRate": 0.05}


@pytest.mark.parametrize("flags", ["--slo tpotP95=5ms", "--output-tokens 5"])
def test_an_embedder_writes_no_tokens(fit, flags):
    status, found = fit(f"qwen3-embedding-0.6b --rate 1 {flags} --json")
    assert (status, errors_of(found)) == (2, [("unsupported-option", flags.split()[0])])


def test_a_file_outside_the_stacks_folder_has_to_be_moved(fit):
    _, text = fit(f"{CASE} --write-stack mine.yaml")
    assert "mine.yaml to stacks/Pulumi.qwen3-32b-20rps.yaml" in text


def test_a_stack_file_is_never_overwritten(fit):
    FILE.write_text("mine")
    status, found = fit(f"{CASE} --write-stack {FILE} --json")
    assert (status, FILE.read_text(), errors_of(found)) == (2, "mine", [("would-overwrite", "--write-stack")])


@pytest.mark.parametrize(
    ("words", "status", "code"),
    [("--rate 1 --slo tpotP95=1ms", 1, "no-machine-fits"), ("--users 20000", 2, "stack-not-written")],
)
def test_no_file_is_left_without_a_sound_stack(fit, words, status, code):
    got, found = fit(f"qwen3-32b {words} --write-stack {FILE} --json")
    assert (got, FILE.exists(), found["problems"][0]["code"]) == (status, False, code)


def test_a_named_gpu_gets_a_speed_for_each_number_of_users(fit):
    words = "qwen3-8b --gpu H100-80GB --users 64,1,8 --slo tpotP95=20ms"
    status, found = fit(f"{words} --json")
    many, one, few = found["speed"]
    assert (status, many["users"], one["users"], few["users"]) == (0, 64, 1, 8)
    assert one["output_tokens_per_s"] < few["output_tokens_per_s"] < many["output_tokens_per_s"]
    assert found["predicted_capacity"]["limit"] == "tpotP95"
    assert "Predicted, not measured" in fit(words)[1]


def test_no_speed_is_predicted_for_requests_that_the_cache_cannot_hold(fit):
    status, found = fit("qwen3-8b --gpu L4 --users 1 --prompt-tokens 40000 --json")
    assert (status, found["fits"], found["speed"]) == (1, False, [])


@pytest.mark.parametrize(
    ("words", "code", "flag"),
    [
        ("--rate nan", "invalid-value", "--rate"),
        ("--rate 0", "invalid-value", "--rate"),
        ("--users 1,,2", "invalid-value", "--users"),
        ("--users 1,2", "conflicting-flags", "--users"),
        ("--slo tpotP95=50ms", "load-missing", "--slo"),
        ("--write-stack a.yaml", "load-missing", "--write-stack"),
        ("--rate 1 --slo tpotP96=50ms", "invalid-value", "--slo"),
        ("--rate 1 --slo tpotP95=50", "invalid-value", "--slo"),
        ("--rate 1 --slo tpotP95=50ms,tpotP95=60ms", "invalid-value", "--slo"),
        ("--rate 1 --prompt-tokens 1m", "request-too-long", "--prompt-tokens"),
        ("--rate 1 --max-model-len 600", "request-too-long", "--prompt-tokens"),
        ("--rate 1 --gpu L4 --write-stack a.yaml", "stack-not-written", "--write-stack"),
        (
            "--rate 1 --instance-type a3-highgpu-1g --write-stack a.yaml",
            "machine-not-sold",
            "--instance-type",
        ),
        (
            "--rate 1 --instance-type a4x-highgpu-4g --write-stack a.yaml",
            "machine-not-sold",
            "--instance-type",
        ),
        ("--rate 1 --revision abc --write-stack a.yaml", "no-effect", "--revision"),
        ("--rate 1 --write-stack no/such/folder.yaml", "unwritable-file", "--write-stack"),
    ],
)
def test_bad_input_is_an_error_at_its_flag(fit, words, code, flag):
    status, found = fit(f"qwen3-8b {words} --json")
    assert (status, errors_of(found)) == (2, [(code, flag)])


def test_a_wrong_target_lists_the_right_ones(fit):
    _, text = fit("qwen3-8b --rate 1 --slo speed=5ms")
    assert [field.alias for field in Slo.model_fields.values() if field.alias not in text] == []
