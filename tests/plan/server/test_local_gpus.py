"""vLLM on this computer, with a stand-in for nvidia-smi.

The other GPUs' figures are from the captures of https://github.com/utkuozdemir/nvidia_gpu_exporter (MIT), at e656cd8.
"""

import pytest

from servefit.catalog import Catalog
from tests.stacks import H100, config_of, errors_in, plan_of, problems_in, warnings_in

BUSY_H100 = "NVIDIA H100 80GB HBM3, 81559, 479, 61263, 9.0, Disabled"
SPLIT_H100 = "NVIDIA H100 80GB HBM3, 81559, 479, 81022, 9.0, Enabled"
H200 = "NVIDIA H200, 143771, 614, 143158, 9.0, Disabled"
L40S = "NVIDIA L40S, 46068, 609, 45460, 8.9, [N/A]"
RTX_2080 = "NVIDIA GeForce RTX 2080 SUPER, 8192, 408, 7571, 7.5, [N/A]"
STACK = {"inference": {"preset": "qwen2.5-7b-instruct", "engine": "vllm", "maxModelLen": 4096}}


def flag(plan, name):
    command = plan.server.process.command
    return command[command.index(name) + 1]


@pytest.mark.parametrize(("card", "name"), [(H100, "H100-80GB"), (H200, "H200"), (L40S, "L40S")])
def test_a_gpu_is_sized_as_in_the_catalog(with_gpus, card, name):
    with_gpus(card)
    found, listed = plan_of(config_of(STACK)).compute.machine.gpu, Catalog().gpu(name)
    assert found.memory_mib == pytest.approx(listed.memory_mib, abs=8)
    assert (found.capability, found.sequences) == (listed.capability, listed.sequences)


def test_the_server_gets_the_gpus_that_were_checked_and_the_result_their_price(with_gpus):
    with_gpus(RTX_2080, H100, H100)
    changes = {"inference": {"env": {"CUDA_VISIBLE_DEVICES": "GPU-2f, 1"}}, "loadTest": {}}
    plan = plan_of(config_of(STACK, catalog={"prices": {"this computer": 4.5}}, **changes))
    assert plan.server.process.command[:3] == ("vllm", "serve", "Qwen/Qwen2.5-7B-Instruct")
    assert (flag(plan, "--host"), flag(plan, "--tensor-parallel-size")) == ("127.0.0.1", "2")
    assert plan.server.process.env["CUDA_VISIBLE_DEVICES"] == "2,1"
    context = plan.run.settings.context
    assert (context["server"]["gpu"], context["price"]["usd_hour"]) == ("H100 80GB HBM3", 4.5)


def test_a_model_that_the_gpu_cannot_hold_is_refused(with_gpus):
    with_gpus(RTX_2080)
    said = problems_in(config_of(STACK))["resource.instanceType"]
    assert "1 x GeForce RTX 2080 SUPER" in said


def test_memory_that_other_programs_hold_counts_until_the_stacks_own_server_runs(with_gpus, tmp_path):
    with_gpus(BUSY_H100)
    assert "59.8 GiB" in warnings_in(plan_of(config_of(STACK)))["cluster.provider"]
    large = config_of(STACK, inference={"preset": "qwen3-32b"})
    assert errors_in(large, root=tmp_path) == {("gpu-in-use", "cluster.provider")}
    (tmp_path / ".servefit/test").mkdir(parents=True)
    (tmp_path / ".servefit/test/server.pid").touch()
    assert plan_of(large, root=tmp_path).compute.verdict.fits


@pytest.mark.parametrize(
    ("cards", "more", "visible", "words"),
    [
        ([H100, L40S], {}, None, "GPU 1 (NVIDIA L40S)"),
        ([H100], {}, "0,1", "names '1'"),
        ([SPLIT_H100], {}, None, "MIG"),
        (["NVIDIA GB10, [N/A], [N/A], [N/A], 12.1, [N/A]"], {}, None, "GB10"),
        ([], {"said": "Driver/library version mismatch", "status": 18}, None, "version mismatch"),
    ],
)
def test_gpus_that_cannot_be_sized_are_refused_until_they_are_described(
    with_gpus, cards, more, visible, words
):
    with_gpus(*cards, **more)
    config = config_of(STACK, inference={"env": visible and {"CUDA_VISIBLE_DEVICES": visible}})
    assert words in problems_in(config)["cluster.provider"]
    described = {"machines": {"this computer": {"gpu": "L4", "vcpu": 8, "memory": "32Gi"}}}
    assert plan_of(config | config_of({}, catalog=described)).server.record.gpu == "L4"


@pytest.mark.parametrize("why", ["no nvidia-smi", "no devices", "hidden"])
def test_without_a_gpu_it_serves_on_the_cpu_with_a_bounded_cache(with_gpus, monkeypatch, why):
    if why == "no devices":
        with_gpus(said="No devices were found", status=6)
    elif why == "hidden":
        with_gpus(H100)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    plan = plan_of(config_of(STACK, inference={"preset": "smollm2-135m-instruct", "maxNumSeqs": 2}))
    assert (plan.compute.gpus, flag(plan, "--dtype")) == (0, "bfloat16")
    token_bytes = 30 * 2 * 3 * 64 * 2  # layers, keys and values, heads, their size, bytes
    assert int(flag(plan, "--kv-cache-memory-bytes")) == pytest.approx(2 * 4096 * token_bytes, rel=0.1)


def test_the_fit_is_for_the_vllm_that_is_installed(with_gpus, tmp_path):
    with_gpus(H100)
    (tmp_path / "bin/vllm").touch(0o755)
    (about := tmp_path / "lib/python3.12/site-packages/vllm-0.19.1+cu129.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: vllm\nVersion: 0.19.1+cu129\n")
    assert plan_of(config_of(STACK)).compute.launch.engine_version == "0.19.1"


def test_llama_cpp_stays_on_the_cpu(with_gpus):
    with_gpus(H100)
    assert (
        plan_of(config_of({"inference": {"preset": "smollm2-135m-instruct", "gguf": "a.gguf"}})).compute.gpus
        == 0
    )
