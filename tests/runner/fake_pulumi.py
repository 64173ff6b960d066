"""A project whose Pulumi is a stand-in, behind the real Automation API. Plans are real."""

import itertools
import json
import os
import shutil
import time
import uuid
from pathlib import Path
from unittest import mock

from pulumi.automation import CommandResult
from pulumi.automation.errors import create_command_error

from servefit.runner.command import ShieldedCommand
from servefit.runner.project import Project
from servefit.stackfile.file import read_stack_file
from tests.report.results import knee, result_of, save
from tests.stacks import ROOT, config_of

ON_GKE = {
    "gcp:project": "my-project",
    "cluster": {"provider": "gke", "location": "us-central1-a"},
    "resource": {"instanceType": "g2-standard-8"},
    "inference": {"preset": "qwen2.5-7b-instruct", "maxModelLen": 4096},
    "loadTest": {"stages": [{"users": 2, "duration": "10s"}]},
}
CLUSTER = {"type": "gcp:container/cluster:Cluster", "urn": "urn::cluster", "custom": True}
LOCKED = "the stack is currently locked by 1 lock(s)"


def result_for(plan, **changes):
    """As the plan's load test would record it, just now."""
    own = {"id": uuid.uuid4().hex, "started_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    return result_of(**plan.run.settings.context | own | changes)


class Failed(Exception):
    """Ends the command with this error."""


class FakePulumi(ShieldedCommand):
    version = None

    def __init__(self, root):
        self.root, self.bucket = root, root / "bucket"
        self.states, self.outputs = {}, {}  # by stack
        self.calls = []  # each such as "up a g2-standard-8" or "destroy a"
        self.before, self.during = {}, {}  # by call: what happens before, or after, it has changed the stack
        self.plans = []  # of each update
        self._changes = {}  # by config file
        (root / "stacks").mkdir()
        shutil.copy(ROOT / "Pulumi.yaml", root)

    def add_stack(self, name, **changes):
        config = config_of(ON_GKE, **changes)
        values = {key: json.loads(text) if text[0] in "{[" else text for key, text in config.items()}
        (self.root / "stacks" / f"Pulumi.{name}.yaml").write_text(json.dumps({"config": values}))

    def deploy(self, name):
        """As the user's own `pulumi up` does."""
        self.states[name] = []
        self._up(name, Project.find(self.root).plan(name), "the user's up")

    @property
    def changing_calls(self):
        return [call for call in self.calls if call.startswith(("up", "destroy"))]

    def run(self, args, cwd, additional_env, on_output=None, on_error=None):
        try:
            with mock.patch.dict(os.environ, additional_env):
                return CommandResult(json.dumps(self._answer(args)), "", 0)
        except Failed as failure:
            raise create_command_error(CommandResult("", f"error: {failure}", 255)) from None

    def _answer(self, args):
        flags = dict(itertools.pairwise(args))
        verb, stack = args[1] if args[0] in ("stack", "config") else args[0], flags.get("--stack")
        if verb == "init":
            self.states[args[2]] = []
            return None
        if stack not in self.states:
            raise Failed(f"no stack named '{stack}' found")
        if verb == "set-all":
            assert read_stack_file(Path(flags["--config-file"])).config
            pairs = [word.split("=", 1) for word in args if word.startswith("servefit:")]
            self._changes[flags["--config-file"]] = dict(pairs)
            return None
        call, plan = f"{verb} {stack}", None
        if verb in ("up", "preview"):
            plan = Project.find(self.root).plan(
                stack, changes=self._changes.get(flags.get("--config-file"), {})
            )
            call += f" {plan.compute.instance_type}"
        self.calls.append(call)
        self.before.get(call, lambda: None)()
        if verb == "up":
            self._up(stack, plan, call)
        elif verb == "destroy":
            self.states[stack], self.outputs[stack] = [], {}
            shutil.rmtree(self.bucket, ignore_errors=True)
        update = {"kind": "update", "startTime": "2026-01-01T00:00:00.000Z", "result": "succeeded"}
        return {
            "export": {"deployment": {"resources": self.states[stack]}},
            "output": self.outputs.get(stack, {}),
            "history": [update | {"message": "", "environment": {}, "config": {}}],
        }.get(verb)

    def _up(self, stack, plan, call):
        self.plans.append(plan)
        settings = json.loads(plan.job.variables["settings"])
        settings["run"]["out"] = self.bucket.as_uri()
        data = {"data": {"settings.json": json.dumps(settings)}}
        config_map = {
            "type": "kubernetes:core/v1:ConfigMap",
            "urn": "urn::load",
            "custom": True,
            "inputs": data,
        }
        self.states[stack] = [CLUSTER, config_map]
        self.bucket.mkdir(exist_ok=True)
        self.during.get(call, lambda plan: None)(plan)
        result = result_for(plan)
        save(self.bucket.as_uri(), result)
        self.outputs[stack] = {"result": result.model_dump(mode="json")}

    def interrupt_after_a_stage(self, plan):
        save(self.bucket.as_uri(), result_for(plan, stages=knee()[:1], status="running"))
        self.signals += 1
        raise Failed("update canceled")


def fails_with(cause):
    def fail(*_):
        raise Failed(cause)

    return fail


def install(folder, monkeypatch):
    pulumi = FakePulumi(folder)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(Project, "command", pulumi)
    return pulumi
