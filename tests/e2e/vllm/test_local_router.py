"""Two real vLLM replicas on the CPU behind the real router, on the `local` provider."""

import os

from tests.e2e.project import ON_VLLM, SHORT_TEST, VLLM, WEIGHTS
from tests.stacks import config_of


def test_the_router_shares_a_test_between_two_replicas(project):
    project.env |= {"PATH": f"{VLLM}/bin{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    server = ON_VLLM | {
        "model": str(WEIGHTS),
        "servedModelName": "smol",
        "routing": "least-busy",
        "replicas": 2,
    }
    test = SHORT_TEST | {"stages": [{"users": 4, "requests": 12}]}
    project.up(config_of({"inference": server, "loadTest": test}))
    (stage,) = project.outputs()["result"]["stages"]
    assert stage["requests"]["succeeded"] == 12
    assert stage["server"]["output_tokens"] == stage["output_tokens"] == 12 * 8
    assert [each["requests"] > 0 for each in stage["replicas"]] == [True, True]
