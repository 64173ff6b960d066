"""Stack configs for tests."""

import json
from pathlib import Path

import pytest

from servefit.plan import Stack, make_plan
from servefit.problems import InputError
from servefit.stackfile.config import parse_config, provider_config
from servefit.stackfile.file import ENCRYPTED, read_stack_file

ROOT = Path(__file__).parent.parent
SHIPPED = sorted((ROOT / "stacks").glob("Pulumi.*.yaml"))
TOKEN = "hf_not_a_real_token"
ON_A_CLUSTER = {
    "cluster": {"provider": "kubernetes"},
    "resource": {"instanceType": "g2-standard-8"},
    "inference": {"preset": "qwen2.5-7b-instruct", "maxModelLen": 4096},
}
H100 = "NVIDIA H100 80GB HBM3, 81559, 480, 81079, 9.0, Disabled"  # measured, with driver 580.178.04
LOAD_TEST = {"image": "example.com/locust:1", "stages": [{"users": 2, "duration": "10s"}]}


def config_of(base=ON_A_CLUSTER, /, **changes):
    """Pulumi's flat config. A mapping in `changes` is laid over that section of `base`; None removes a key."""
    config = {}
    for key in {**base, **changes}:
        value = changes.get(key, base.get(key))
        if isinstance(value, dict):
            value = {name: each for name, each in {**base.get(key, {}), **value}.items() if each is not None}
        if value is not None:
            config[key if ":" in key else f"servefit:{key}"] = (
                value if isinstance(value, str) else json.dumps(value)
            )
    return config


def shipped_config(file):
    """With a token, as a user adds one."""
    config = read_stack_file(file).config | {"servefit:hfToken": TOKEN}
    return {key: TOKEN if value == ENCRYPTED else value for key, value in config.items()}


def plan_of(config, **stack):
    defaults = {"name": "test", "root": ROOT, "deploying": False, "provider_config": provider_config(config)}
    return make_plan(parse_config(config), Stack(**defaults | stack))


def problems_in(config, **stack):
    """The messages of a refusal, by path."""
    with pytest.raises(InputError) as refusal:
        plan_of(config, **stack)
    paths = dict.fromkeys(problem.path for problem in refusal.value.problems)
    return {path: " ".join(p.message for p in refusal.value.problems if p.path == path) for path in paths}


def warnings_in(plan):
    return {warning.path: warning.message for warning in plan.warnings}


def the(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def errors_in(config, **stack):
    """The code and the path of each error."""
    with pytest.raises(InputError) as raised:
        plan_of(config, **stack)
    return codes_of(raised.value.problems)


def codes_of(problems):
    return {(problem.code, problem.path) for problem in problems}
