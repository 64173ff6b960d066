import pytest

from servefit.report.repeat import stack_file
from servefit.stackfile.file import read_stack_file
from tests.report.results import reading_of
from tests.stacks import SHIPPED, TOKEN, config_of, plan_of, shipped_config


def planned_again(loaded, folder):
    file = folder / "Pulumi.again.yaml"
    file.write_text(stack_file(loaded))
    added_by_the_user = {"gcp:project": "my-project", "servefit:hfToken": TOKEN}
    return plan_of(read_stack_file(file).config | added_by_the_user)


def unseeded(workload):
    return workload.model_copy(update={"prompts": workload.prompts.model_copy(update={"seed": None})})


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.stem)
def test_the_settings_of_a_stack_give_the_same_server_and_test(file, tmp_path):
    first = plan_of({"servefit:loadTest": '{"stages": [{"users": 1, "requests": 1}]}'} | shipped_config(file))
    loaded = reading_of("a", **first.run.settings.context)
    again = planned_again(loaded, tmp_path)
    assert TOKEN not in stack_file(loaded)
    assert again.server.revision == first.server.revision
    assert unseeded(again.run.settings.workload) == unseeded(first.run.settings.workload)
    assert again.run.settings.workload.prompts.seed == loaded.result.run.seed


def test_a_machine_that_was_chosen_is_named(tmp_path):
    config = config_of(
        cluster={"provider": "gke", "location": "us-central1-a"},
        resource={"instanceType": "auto"},
        loadTest={"stages": [{"users": 1, "requests": 1}]},
    )
    first = plan_of(config | {"gcp:project": "my-project"})
    again = planned_again(reading_of("a", **first.run.settings.context), tmp_path)
    assert again.spec.resource.instance_type == first.compute.instance_type != "auto"


def test_a_bench_becomes_a_stack_that_tests_the_same_endpoint(tmp_path):
    workload = {"stages": [{"rate": 2.5, "duration": "90s"}], "prompts": {"outputTokens": 64}}
    loaded = reading_of("a", server=None, price=None, workload=workload)
    again = planned_again(loaded, tmp_path).run.settings
    assert (again.target.url, again.target.model) == ("http://127.0.0.1:8000", "llama")
    assert (again.workload.stages[0].rate, again.workload.stages[0].duration) == (2.5, 90)
    assert (again.workload.slo, again.workload.prompts.seed) == (loaded.slo, 7)
