import pytest

from servefit.catalog import allocatable
from servefit.fit import size_server
from tests.fit.helpers import CATALOG, LLAMA_8B, check, model


@pytest.mark.parametrize("preset", ["qwen3-0.6b", LLAMA_8B, "llama-3.3-70b-instruct", "deepseek-r1"])
def test_every_node_can_allocate_the_requests_of_all_its_replicas(preset):
    fitting = [(one, check(preset, one)) for one in CATALOG.machines.values()]
    fitting = [(machine, verdict) for machine, verdict in fitting if verdict.fits]
    assert fitting
    for machine, verdict in fitting:
        requests = size_server(model(preset), machine, verdict)
        left, replicas = (
            allocatable(machine, requests.node_disk_gib),
            machine.gpu_count // verdict.gpus_per_node,
        )
        assert not requests.problems
        assert 0 < requests.cpu_millis * replicas < left.cpu * 1000
        assert 0 < requests.shm_mib < requests.memory_mib
        assert requests.memory_mib * replicas < left.memory_gib * 1024
        assert model(preset).weights_gib < requests.ephemeral_gib < left.disk_gib


def test_a_small_disk_is_refused_with_a_size_that_works():
    big, machine = "llama-3.3-70b-instruct", CATALOG.machine("g2-standard-96")
    verdict = check(big, machine)
    chosen = size_server(model(big), machine, verdict).node_disk_gib
    (problem,) = size_server(model(big), machine, verdict, disk_gib=100).problems
    assert (problem.code, problem.path) == ("disk-too-small", "resource.diskSize")
    assert f"{chosen} GiB" in problem.message
    assert not size_server(model(big), machine, verdict, disk_gib=chosen).problems


def test_a_template_gets_a_disk_for_what_its_gpus_could_hold():
    assert size_server(None, CATALOG.machine("g2-standard-96"), None).ephemeral_gib > 8 * 22
