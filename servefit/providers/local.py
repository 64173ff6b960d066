"""The `local` provider's resources: a process, the wait for it, and a load run."""

import http.client
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

from pulumi.dynamic import CheckFailure, CheckResult, CreateResult, DiffResult

from servefit.load.config.summary import verdict_lines
from servefit.load.result import Result
from servefit.providers.base import Properties, StatelessProvider, fail, replace_if_changed
from servefit.providers.processes import Daemon


class ProcessProvider(StatelessProvider):
    """Returns as soon as the process runs, so that the state knows of it whatever happens next."""

    def check(self, _olds: Properties, news: Properties) -> CheckResult:
        program = news["command"][0]
        missing = [f"{file} does not exist" for file in news.get("needs", []) if not Path(file).is_file()]
        if not shutil.which(program):
            missing.append(f"{program} is not on PATH. Install it, or try `make demo` in a checkout")
        return CheckResult(news, [CheckFailure("command", reason) for reason in missing])

    def create(self, props: Properties) -> CreateResult:
        daemon = Daemon(props["stem"])
        daemon.stop()
        _check_port(props["ready_url"])
        _write(props.get("files", {}))
        try:
            identity = daemon.start(
                props["command"], props["env"] | props.get("secrets", {}), props["folder"]
            )
        except OSError as error:
            fail(f"cannot start {props['command'][0]}: {error.strerror}")
        return CreateResult(identity, {key: props[key] for key in ("stem", "revision")})

    def diff(self, _id: str, olds: Properties, news: Properties) -> DiffResult:
        running = {"command": bool(Daemon(olds["stem"]).find())}
        return replace_if_changed(olds | running, news | {"command": True}, "stem", "revision", "command")

    def delete(self, _id: str, props: Properties) -> None:
        Daemon(props["stem"]).stop()


class ReadyProvider(StatelessProvider):
    def create(self, props: Properties) -> CreateResult:
        daemon, deadline = Daemon(props["stem"]), time.monotonic() + props["timeout_s"]
        while not _answers(props["url"]):
            if not daemon.find():
                fail(f"the process ended before it was ready. From {daemon.log_file}:\n{daemon.log_tail()}")
            if time.monotonic() > deadline:
                fail(
                    f"{props['url']} did not answer within {props['timeout_s']:.0f} s. See {daemon.log_file}."
                )
            time.sleep(0.1)
        return CreateResult(props["process"], {"process": props["process"]})

    def diff(self, _id: str, olds: Properties, news: Properties) -> DiffResult:
        return replace_if_changed(olds, news, "process")


class LoadRunProvider(StatelessProvider):
    """The run stays in Pulumi's process group, so it ends when Pulumi does."""

    def create(self, props: Properties) -> CreateResult:
        _write(props["files"])
        env = {**os.environ, **props.get("secrets", {})}
        run = subprocess.run(
            props["command"],
            cwd=props["folder"],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        # The folder may be full, or hold a run that began later.
        printed = [line for line in run.stdout.split("\n") if line.startswith('{"schema_version"')]
        result = Result.model_validate_json(printed[-1]) if printed else None
        if run.returncode or not result:
            cause = run.stderr.strip().splitlines()[-1:] or [f"it ended with status {run.returncode}"]
            fail("\n".join([f"the load test failed: {cause[0]}", *(verdict_lines(result) if result else [])]))
        if result.run.status != "completed":
            fail(f"the load test was {result.run.status}. Its finished stages are in {props['out']}.")
        return CreateResult(
            result.run.id, {"revision": props["revision"], "result": result.model_dump_json()}
        )

    def diff(self, _id: str, olds: Properties, news: Properties) -> DiffResult:
        return replace_if_changed(olds, news, "revision")


def _write(files: dict[str, str]) -> None:
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def _check_port(url: str) -> None:
    """Whatever holds the port would answer in the new process's place."""
    address = urlsplit(url)
    try:
        socket.create_server((address.hostname or "", address.port or 0)).close()
    except OSError as error:
        fail(
            f"cannot listen on {address.netloc}: {os.strerror(error.errno or 0)}. Free it, or set `inference.port`."
        )


def _answers(url: str) -> bool:
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=5)  # unlike urllib, it ignores proxies
    try:
        connection.request("GET", address.path or "/")
        return connection.getresponse().status == http.HTTPStatus.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
