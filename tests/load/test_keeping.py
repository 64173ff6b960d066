"""No result is lost, and none holds a token."""

import json
import signal
import subprocess
import sys
import threading

from servefit.load.result import Result
from servefit.load.store import RunStore, read_result
from tests.load.runs import requests
from tests.load.servers import Refused, openai, serving
from tests.report.results import result_of, save


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_rerun_moves_the_earlier_run_whole(tmp_path):
    save(tmp_path, result_of(id="first"))
    (tmp_path / "report.html").write_text("of the first")
    before = files_in(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    RunStore(str(tmp_path), "second").begin(result_of([], id="second"))
    assert files_in(tmp_path / "first") == before
    assert {name for name in files_in(tmp_path) if "first/" not in name} == {"notes.txt", "result.json"}
    assert read_result(str(tmp_path)).run.id == "second"


def test_a_damaged_result_or_an_odd_id_is_kept_inside_the_folder(tmp_path):
    for number, text in enumerate(["{", "[]", json.dumps({"run": {"id": "../up"}})]):
        (tmp_path / "result.json").write_text(text)
        RunStore(str(tmp_path), f"new-{number}").begin(result_of([]))
    assert {each.parent.name for each in tmp_path.glob("*/result.json")} == {"earlier", "earlier-2", "___up"}


def test_two_runs_into_one_folder_do_not_mix(tmp_path):
    stores = {name: RunStore(str(tmp_path), name) for name in ("first", "second")}
    for name, store in stores.items():
        store.begin(result_of(id=name))
    for name, store in reversed(stores.items()):
        store.write("timeline.csv", name)
    assert [(tmp_path / each / "timeline.csv").read_text() for each in ("first", ".")] == ["first", "second"]
    assert stores["first"].location == str(tmp_path / "first")


def test_a_full_disk_still_gives_the_result_and_names_the_place(start, capfd):
    def answer(request):
        if request.body and not (draft := run.out / ".result.json.new").exists():
            draft.mkdir()  # no later result can be written
        return openai(request)

    with serving(answer) as server:
        run = start(server.url, requests(2, users=1))
        assert f"Cannot write result.json to {run.out}" in run.failure()
    result = Result.model_validate_json(capfd.readouterr().out)
    assert result.best.requests.succeeded == 2
    assert "This result was not stored" in result.verdict.notes[-1]


def test_a_failed_upload_still_gives_the_result_and_names_the_place(start, capfd):
    def fill_up(_):
        if server.bodies:
            raise Refused(409, "")
        return ""

    place = "az://results@account.blob.core.windows.net/runs"
    with serving(openai) as server, serving(fill_up) as bucket:
        login = {
            "AZURE_STORAGE_ENDPOINT": bucket.url,
            "AZURE_ALLOW_HTTP": "1",
            "AZURE_STORAGE_SAS_KEY": "sig=1",
        }
        assert (
            f"Cannot write result.json to {place}"
            in start(server.url, requests(2), env=login, out=place).failure()
        )
    assert Result.model_validate_json(capfd.readouterr().out).best.requests.succeeded == 2


def test_a_hangup_keeps_the_finished_stages_and_no_file_holds_a_token(start):
    second_stage = threading.Event()

    def answer(request):
        if "Stage 2" in run.log:
            second_stage.set()
        request.path = request.path.partition("?")[0]
        return openai(request)

    with serving(answer) as server:
        stages = [{"users": 1, "requests": 2}, {"users": 1, "duration": "1h"}]
        workload = {"stages": stages, "gpuMetricsUrl": f"{server.url}/gpu?token=s3cret"}
        context = {"stack": {"name": "a", "provider": "local", "config": {"loadTest": workload}}}
        run = start(f"{server.url}?key=s3cret", workload, context=context)
        run.until(second_stage.is_set)
        run.process.send_signal(signal.SIGHUP)
        result = run.result()
    assert (result.run.status, result.stages[0].requests.succeeded) == ("interrupted", 2)
    assert b"s3cret" not in b"".join([run.log.encode(), *files_in(run.out).values()])


def test_the_folders_lock_is_released_in_a_thread_of_a_patched_process(tmp_path):
    program = """
from gevent import get_hub, monkey
monkey.patch_all()
import sys
from pathlib import Path
from servefit.load.store.folder import RunFolder
folder = RunFolder(Path(sys.argv[1]), "run")
get_hub().threadpool.apply(lambda: (get_hub(), folder.write("a", "1"), folder.write("a", "2")))
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, timeout=60)
    assert (tmp_path / "a").read_text() == "2"
