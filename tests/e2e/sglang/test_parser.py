"""The flags that servefit writes and reads for SGLang, against its real parser."""

import fnmatch
import json
import subprocess
from collections import defaultdict

import pytest

from servefit.engines.sglang import SGLANG as LAUNCHER
from tests.e2e.project import SGLANG
from tests.plan.server.servers import container_of, served
from tests.stacks import LOAD_TEST, ROOT, plan_of

TWO_GPUS = {"instanceType": "g2-standard-24"}
# Keys of `inference`, other sections, and what SGLang must make of them.
CASES = [
    ({}, {}, {"model_path": "Qwen/Qwen2.5-7B-Instruct", "context_length": 4096, "enable_metrics": True}),
    (
        {},
        {"loadTest": LOAD_TEST | {"turns": 2}},
        {"host": "0.0.0.0", "port": 30000, "enable_cache_report": True},
    ),
    ({"tensorParallel": 2}, {"resource": TWO_GPUS}, {"tp_size": 2}),
    ({"kvCacheDtype": "fp8", "dtype": "float16"}, {}, {"kv_cache_dtype": "fp8_e4m3", "dtype": "float16"}),
    ({"quantization": "fp8"}, {}, {"quantization": "fp8"}),
    (
        {"maxNumSeqs": 7, "maxNumBatchedTokens": 512},
        {},
        {"max_running_requests": 7, "chunked_prefill_size": 512},
    ),
    ({"enforceEager": True}, {}, {"disable_decode_cuda_graph": True, "disable_prefill_cuda_graph": True}),
    ({"servedModelName": "a b"}, {}, {"served_model_name": "a b"}),
    ({"preset": "qwen3-embedding-0.6b"}, {}, {"is_embedding": True}),
    ({"extraArgs": ["--schedule-policy", "lpm"]}, {}, {"schedule_policy": "lpm"}),
]


def command_of(keys, sections):
    command = container_of(plan_of(served({"engine": "sglang"} | keys, **sections)))["command"]
    return command[command.index("sglang") :]


@pytest.fixture(scope="module")
def answers():
    commands = json.dumps([command_of(keys, sections) for keys, sections, _ in CASES])
    program = [SGLANG / "bin/python", "-m", "tests.e2e.sglang.real_parser"]
    done = subprocess.run(program, input=commands, cwd=ROOT, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


def test_the_installed_version_is_the_planned_one():
    assert list(SGLANG.glob(f"lib/*/site-packages/sglang-{LAUNCHER.version}.dist-info"))


@pytest.mark.parametrize("index", range(len(CASES)))
def test_the_parser_reads_the_planned_values(answers, index):
    *_, expected = CASES[index]
    assert {name: answers["parsed"][index][name] for name in expected} == expected


def test_the_flags_that_servefit_knows_are_sglangs(answers):
    assert [
        pattern
        for pattern in (*LAUNCHER.roles, *LAUNCHER.taken_flags)
        if not fnmatch.filter(answers["flags"], pattern)
    ] == []


def test_every_spelling_of_a_flag_has_the_same_role(answers):
    roles = defaultdict(dict)
    for flag, setting in answers["flags"].items():
        role = LAUNCHER.role_of(flag)
        roles[setting][flag] = role.key or role.code
    assert [found for found in roles.values() if len(set(found.values())) > 1] == []
