"""A temporary Pulumi project that runs this checkout's program on the real engine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.stacks import ROOT

CACHE = Path("~/.cache/servefit").expanduser()
GGUF, WEIGHTS, VLLM = CACHE / "smollm2-135m-instruct.gguf", CACHE / "smollm2-135m-instruct", CACHE / "vllm"
SGLANG, ROUTER = CACHE / "sglang", CACHE / "smg"
ON_VLLM = {"engine": "vllm", "dtype": "float32", "maxModelLen": 256, "maxNumSeqs": 4}
LOCAL = {
    "cluster": {"provider": "local"},
    "inference": {"preset": "smollm2-135m-instruct", "gguf": str(GGUF), "maxModelLen": 256, "maxNumSeqs": 2},
}
SHORT_TEST = {"prompts": {"promptTokens": 16, "outputTokens": 8}, "stages": [{"users": 2, "requests": 6}]}
COMMAND_LIMIT_S = 900


class Project:
    def __init__(self, folder, stack="test", code=ROOT):
        self.folder, self.stack = folder, stack
        for name in ("stacks", ".state"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        if not (folder / ".venv").exists():
            (folder / ".venv").symlink_to(ROOT / ".venv")
        self.use_code(code)
        self.env = os.environ | {
            "PULUMI_BACKEND_URL": f"file://{folder}/.state",
            "PULUMI_CONFIG_PASSPHRASE": "test",
        }
        self.file = folder / "stacks" / f"Pulumi.{stack}.yaml"
        self.pulumi("stack", "init")
        self._salt = self.file.read_text()

    def use_code(self, code):
        """That of this checkout, or of an unpacked release. Python looks in the project's folder first."""
        for name in ("Pulumi.yaml", "__main__.py"):
            shutil.copy(code / name, self.folder)
        for name in ("components", "servefit"):
            (self.folder / name).unlink(missing_ok=True)
            (self.folder / name).symlink_to(code / name)

    def configure(self, config):
        """Takes what `config_of` gives."""
        values = {key: json.loads(text) if text[0] in "{[" else text for key, text in config.items()}
        self.file.write_text(f"{self._salt}config: {json.dumps(values)}\n")

    def start(self, *words):
        command = ["pulumi", *words, "--stack", self.stack, "--non-interactive"]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(
            command, cwd=self.folder, env=self.env, text=True, start_new_session=True, **streams
        )

    def pulumi(self, *words, fails=False):
        process = self.start(*words)
        text, _ = process.communicate(timeout=COMMAND_LIMIT_S)
        assert bool(process.returncode) == fails, text
        assert "Traceback" not in text, text
        return text

    def up(self, config=None, *flags, fails=False):
        if config:
            self.configure(config)
        return self.pulumi("up", "--yes", "--skip-preview", "--suppress-outputs", *flags, fails=fails)

    def destroy(self):
        return self.pulumi("destroy", "--yes", "--skip-preview")

    def outputs(self):
        return json.loads(self.pulumi("stack", "output", "--json"))

    def resources(self):
        """The state's resources, but for the stack itself and the engine's own provider, which reads the state."""
        found = json.loads(self.pulumi("stack", "export"))["deployment"].get("resources", [])
        return [
            each for each in found if each["type"] not in ("pulumi:pulumi:Stack", "pulumi:providers:pulumi")
        ]

    def identities(self):
        return {each["urn"]: (each.get("id"), each.get("modified")) for each in self.resources()}
