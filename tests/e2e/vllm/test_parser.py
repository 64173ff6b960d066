"""servefit's reading of vLLM's flags, against the real parser. One process answers all: its import is slow."""

import csv
import itertools
import json
import os
import random
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from servefit.engines.vllm import VLLM
from servefit.engines.vllm_parser import (
    EXCLUDES,
    NEEDS,
    model_first,
    parse,
    parser_errors,
    settings_of,
    spellings,
)
from servefit.fit import VLLM_VERSION
from servefit.problems import InputError
from tests.plan.server.servers import across_nodes, by_kserve, container_of, served
from tests.stacks import ROOT, SHIPPED, plan_of, shipped_config

PYTHON = Path.home() / ".cache/servefit/vllm/bin/python"
# vLLM refuses these after its parser, once it has read the model.
LATER = re.compile(
    r"must be (at least|above|at most|below)|may be at most|--reasoning-parser has no|--headless\. "
    r"|needs --otlp|takes one of 0, 1, 2, 3"
)
# These read files, or have rules of their own that servefit does not know.
LEFT_OUT = (
    "--config",
    "--chat-template",
    "--lora-modules",
    "--mm-tensor-refs-config",
    "--data-parallel-multi-port-external-lb",
)
REMOVED = ["--swap-space", "--num-scheduler-steps", "--guided-decoding-backend", "--enable-metrics", "--task"]
SOUND = {
    "text": ["a", "a b", "a.b", "hermes", "qwen3"],
    "name": ["auto", "AUTO", "deep-gemm"],
    "int": ["1", "2", "16", "2_048"],
    "float": ["0", "0.5", ".9", "1e-1"],
    "count": ["4096", "4k", "4K", "2.5k"],
    "count-or-auto": ["2048", "2k", "2K", "2.5k", "auto", "AUTO", "-1"],
    "json": ["{}", '{"high": "a"}'],
    "json-or-text": ["{}", '{"a": 1}', "cpu"],
    "config": ["{}"],
}
ODD = [
    "",
    "None",
    "true",
    "x",
    "-1",
    "-0.5",
    "1.5",
    "2.5K",
    "8k",
    "{",
    "{a}",
    "[1]",
    '{"nokey": 1}',
    "-x",
    "- x",
]
DOTTED = [
    ["--structured-outputs-config.backend", "xgrammar"],
    ["--structured_outputs_config.disable_any_whitespace=true"],
    ["--structured-outputs-config.bakend=auto"],
    ["--limit-mm-per-prompt.image", "2"],
    ["--override-generation-config.stop+=a,b"],
    ["--aux-output-config.max_bytes=8k"],
    ["--aux-output-config", '{"max_bytes": 8k}'],
    ["-cc.mode=0"],
    ["--seed.x=1"],
    ["--additional-config.a"],
    ["-O3"],
    ["-O", "2"],
    ["-O=1"],
    ["-qfp8"],
    ["-tp1"],
]


@pytest.fixture(scope="module")
def real():
    assert PYTHON.exists(), "run scripts/get-vllm first"
    script, env = Path(__file__).with_name("real_parser.py"), os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([PYTHON, "-P", script], env=env, **pipes) as process:

        def read(command):
            print(json.dumps(command), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        read.table = json.loads(process.stdout.readline())
        yield read


def spelled(rng, spelling):
    """A flag and its values, most often sound."""
    flag = spellings()[spelling]
    values = [*map(str, flag.choices)] or SOUND[flag.type]
    how_many = {"0": 0, "1": 1, "?": rng.randint(0, 1), "+": rng.randint(1, 2)}[flag.nargs]
    how_many = max(0, how_many + rng.choices([0, 1, -1], [18, 1, 1])[0])
    values = [rng.choice(ODD if rng.random() < 0.2 else values) for _ in range(how_many)]
    if spelling.startswith("--"):
        cut = rng.randrange(3, len(spelling) + 1)
        others = [spelling[:cut], spelling[:-1], spelling[:cut] + spelling[cut + 1 :]]
        spelling = rng.choices([spelling, "--" + spelling[2:].replace("-", "_"), *others], [12, 3, 2, 2, 1])[
            0
        ]
    return [f"{spelling}={values[0]}", *values[1:]] if values and rng.random() < 0.5 else [spelling, *values]


def generated(seed, rounds):
    """Every spelling of every flag in each round, among flags that bear on the fit or on each other."""
    rng = random.Random(seed)
    every = [spelling for spelling, flag in spellings().items() if flag.name not in LEFT_OUT]
    needed = [name for names in NEEDS.values() for name in names if name.startswith("--")]
    telling = [*VLLM.taken_flags, *NEEDS, *needed, *EXCLUDES, *EXCLUDES.values()]
    for spelling in every * rounds:
        groups = [spelled(rng, each) for each in (spelling, *rng.sample(telling, rng.choice([0, 0, 1, 2])))]
        groups += rng.choices([[], [rng.choice(DOTTED)], [[rng.choice(REMOVED)]]], [16, 3, 1])[0]
        rng.shuffle(groups)
        words = [word for group in groups for word in group]
        if not any(argument.name in LEFT_OUT for argument in parse(words)):
            yield words


def test_the_table_is_the_parsers_own(real):
    shipped = (ROOT / "servefit/engines/vllm_flags.json").read_text()
    assert shipped == real.table, "write it again with scripts/vllm_flags.py"
    assert json.loads(shipped)["version"] == VLLM_VERSION


def test_servefit_objects_where_the_parser_does_and_reads_the_same_values(real):
    wrong, accepted, cases = [], 0, list(generated(seed=1, rounds=12))
    for index, flags in enumerate(cases):
        words = [*flags, "org/model"] if index % 10 == 0 else ["org/model", *flags]
        answer, found = real(["vllm", "serve", *words]), list(parser_errors(words, {}))
        if "error" in answer:
            wrong += [] if found else [(words, answer["error"])]
        elif found:
            wrong += [] if all(map(LATER.search, found)) else [(words, found)]
        else:
            accepted += 1
            for flag, value in settings_of(parse(model_first(words))).items():
                changed = (
                    flag in ("--model", "--device-ids", "--middleware")
                    or answer["values"][flag] == "(object)"
                )
                wrong += [] if changed or answer["values"][flag] == value else [(words, flag, value)]
    assert not wrong, f"{len(wrong)} of {len(cases)} differ: {wrong[:10]}"
    assert 0.3 < accepted / len(cases) < 0.7


def test_what_a_plan_accepts_the_parser_does_and_the_fits_values_stand(real):
    accepted = 0
    for words in generated(seed=2, rounds=2):
        try:
            plan = plan_of(served({"maxModelLen": None, "extraArgs": words}))
        except InputError:
            continue
        accepted += 1
        answer = real(container_of(plan)["command"])
        assert "error" not in answer, words
        for flag, key in VLLM.taken_flags.items():
            left_to_vllm = key in plan.compute.verdict.defaults
            expected = spellings()[flag].default if left_to_vllm else getattr(plan.compute.launch, key)
            assert answer["values"][flag] == expected, words
    assert accepted > 150


def test_the_parser_refuses_just_the_recipes_that_servefit_says_it_would(real):
    with (ROOT / "tests/engines/recipes.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["outcome"] != "config-file"]
    wrong = []
    for row in rows:
        words = shlex.split(
            re.sub(r"--chat-template \S+", "", row["flags"])
        )  # that file lies in vLLM's image
        error = real(["vllm", "serve", row["model"], *words]).get("error")
        if bool(error) != ("not-in-vllm" in row["outcome"]):
            wrong.append((row["recipe"], error))
    assert rows
    assert not wrong


def commands_in(node):
    words = [*node.get("command", []), *node.get("args", [])] if isinstance(node, dict) else []
    if ("vllm", "serve") in itertools.pairwise(words):  # a wrapper may come first
        yield [word.replace("$(LWS_WORKER_INDEX)", "1") for word in words[words.index("serve") - 1 :]]
    elif isinstance(node, dict | list | tuple):
        for child in node.values() if isinstance(node, dict) else node:
            yield from commands_in(child)


def test_the_parser_takes_every_command_that_servefit_generates(real):
    keys = {"enforceEager": True, "kvCacheDtype": "fp8", "quantization": "fp8", "servedModelName": "a b"}
    configs = [
        *map(shipped_config, SHIPPED),
        served(keys),
        served({"adapters": [{"name": name, "path": f"/{name}", "rank": 24} for name in "ab"]}),
        served({"extraArgs": ["--convert=embed"]}),
        served(
            {"maxModelLen": None, "extraArgs": ["--max-model-len=auto"]},
            resource={"instanceType": "Standard_N_mine"},
        ),
        across_nodes({"extraArgs": ["--async-scheduling"]}),
        by_kserve({}, keys),
        by_kserve({"storageUri": "gs://bucket/model"}),
        by_kserve({"modelFormat": "vLLM"}, keys),
    ]
    commands = []
    for config in configs:
        first = plan_of(config)
        second = plan_of(config, deployed=first.deployed)  # a canary starts with the second `up`
        commands += commands_in([first.server.objects, second.server.objects])
    answers = [real(command) for command in commands]
    assert [(command, each) for command, each in zip(commands, answers, strict=True) if "error" in each] == []
    roles = {(each["values"]["--nnodes"], each["values"]["--headless"]) for each in answers}
    assert roles == {(1, False), (2, False), (2, True)}
    assert {"Qwen/Qwen2.5-7B-Instruct-AWQ", "/mnt/models"} <= {each["model"] for each in answers}
