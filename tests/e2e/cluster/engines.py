"""Stacks that run real engines on the test cluster. It can pull no image, so the node's folders stand in for them."""

import os
from pathlib import Path

from tests.e2e.cluster.add_ons import TOLERATION
from tests.e2e.project import ON_VLLM, SGLANG, SHORT_TEST, VLLM, WEIGHTS


def beside_other_tests(stack, **server):
    """The stack, with pods that find room on the node whatever else runs. `server` patches that container."""
    little = {"name": "main", "resources": {"requests": {"cpu": "10m"}}}
    little["env"] = [{"name": "HF_HUB_OFFLINE", "value": "1"}]  # or the master tries for a tokenizer for 23 s
    main = {"name": "main", "resources": {"requests": {"memory": "1Gi"}}} | server
    pods = {
        "all": {"spec": {"tolerations": [TOLERATION], "containers": [little]}},
        "server": {"spec": {"containers": [main]}},
    }
    return stack | {"pods": pods}


def on_the_cpu(engine, **server):
    """A stack that tests vLLM or SGLang, as planned for an L4."""
    home, python = {"vllm": VLLM, "sglang": SGLANG}[engine], (VLLM / "bin/python").resolve().parents[1]
    stack = {
        "cluster": {"provider": "kubernetes"},
        "catalog": {"machines": {"test-node": {"gpu": "L4", "vcpu": 2, "memory": "16Gi"}}},
        "resource": {"instanceType": "test-node"},
        "inference": ON_VLLM
        | {
            "engine": engine,
            "preset": "smollm2-135m-instruct",
            "image": os.environ["SERVEFIT_E2E_BASE_IMAGE"],
            "weightsPath": str(WEIGHTS),
            "dataDirs": sorted(map(str, {home, VLLM, WEIGHTS, python} - {Path("/usr")})),
            "env": {"PATH": f"{home}/bin:/usr/bin"},
        },
        "loadTest": SHORT_TEST | {"image": os.environ["SERVEFIT_E2E_LOAD_IMAGE"]},
    }
    return beside_other_tests(stack, **server)
