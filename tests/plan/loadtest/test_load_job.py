"""When the test runs again, and what its pods are told."""

import base64
import json

import pytest

from servefit.load.config.cluster import JobSettings
from tests.stacks import LOAD_TEST, TOKEN, config_of, plan_of, problems_in

TESTED = {"loadTest": LOAD_TEST}


@pytest.mark.parametrize("change", [{"runId": "2"}, {"workers": 3}, {"slo": {"ttftP95": "1s"}}])
def test_a_changed_test_runs_again_and_leaves_the_server_alone(change):
    before, after = plan_of(config_of(**TESTED)), plan_of(config_of(loadTest=LOAD_TEST | change))
    assert after.run.settings_hash != before.run.settings_hash
    assert after.server.objects == before.server.objects


@pytest.mark.parametrize("change", [{"inference": {"maxModelLen": 2048}}, {"resource": {"count": 2}}])
def test_a_changed_server_is_tested_again(change):
    assert (
        plan_of(config_of(**TESTED, **change)).run.settings_hash
        != plan_of(config_of(**TESTED)).run.settings_hash
    )


@pytest.mark.parametrize("change", [{"keepFor": "1h"}, {"maxHourlyUsd": "100"}, {"allowChanges": ["count"]}])
def test_what_cannot_affect_the_result_reruns_nothing(change):
    assert (
        plan_of(config_of(**TESTED, **change)).run.settings_hash
        == plan_of(config_of(**TESTED)).run.settings_hash
    )


def test_the_deadline_is_30_minutes_plus_the_planned_time():
    plan = plan_of(config_of(**TESTED))
    assert plan.job.variables["deadline_seconds"] == 1800 + plan.spec.load_test.planned_seconds
    assert plan.job.variables["timeout_seconds"] > plan.job.variables["deadline_seconds"]


def test_no_secret_reaches_the_settings_or_the_variables():
    plan = plan_of(config_of(**TESTED, hfToken=TOKEN, apiKey=TOKEN, headers=f"X-Team: {TOKEN}"))
    assert plan.job.secrets.keys == ("SERVEFIT_API_KEY", "SERVEFIT_HEADERS", "HF_TOKEN")
    assert TOKEN not in json.dumps([plan.job.variables, plan.server.objects]) + repr(plan)


def test_a_prompt_file_travels_in_the_config_map_and_its_content_counts(tmp_path):
    config = config_of(loadTest=LOAD_TEST | {"prompts": {"file": "my prompts.txt"}})
    hashes = set()
    for text in ("Tell me about the sea, at length.\n", "Tell me about the sky, at length.\n"):
        (tmp_path / "my prompts.txt").write_text(text)
        plan = plan_of(config, root=tmp_path)
        hashes.add(plan.run.settings_hash)
    settings = JobSettings.model_validate_json(plan.job.variables["settings"])
    assert settings.run.workload.prompts.file == "/etc/servefit/prompts.txt"
    assert base64.b64decode(plan.job.variables["prompt_files"]["prompts.txt"]).decode() == text
    assert len(hashes) == 2

    (tmp_path / "my prompts.txt").write_text(text * 30_000)
    assert "700 KiB" in problems_in(config, root=tmp_path)["loadTest.prompts.file"]
