import fcntl
import os
from pathlib import Path

import pytest

from tests.e2e.cluster.add_ons import install
from tests.e2e.cluster.kube import kubectl
from tests.e2e.project import CACHE, LOCAL, SHORT_TEST, Project


@pytest.fixture(scope="session")
def add_ons():
    """The controllers of KServe, LeaderWorkerSet and KEDA, and the CRD of Knative's operator. They stay installed."""
    folder = os.environ.get("SERVEFIT_E2E_ADD_ONS")
    if not folder:
        pytest.skip(
            "SERVEFIT_E2E_ADD_ONS names no folder of the add-ons' manifests. See docs/development.md."
        )
    with (CACHE / "e2e/add-ons.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # groups of tests run side by side
        install(Path(folder))


@pytest.fixture
def project(tmp_path, request):
    """A stack of the test's own, which must leave nothing."""
    project = Project(tmp_path, stack=request.node.originalname[5:25].strip("_").replace("_", "-"))
    yield project
    project.destroy()
    assert project.resources() == []
    assert project.stack not in kubectl("get", "namespaces", "--output=name")


@pytest.fixture
def llama(tmp_path):
    """A stack that tests llama.cpp. Its image cannot be pulled here, so the node's folders stand in for it."""
    folder, gguf = Path(os.environ["SERVEFIT_E2E_LLAMA_DIR"]), Path(os.environ["SERVEFIT_E2E_GGUF"])
    (tmp_path / "app").mkdir()
    (tmp_path / "app/llama-server").symlink_to(folder / "bin/llama-server")
    return {
        "cluster": {"provider": "kubernetes"},
        "catalog": {"machines": {"test-node": {"gpuCount": 0, "vcpu": 2, "memory": "8Gi"}}},
        "resource": {"instanceType": "test-node"},
        "inference": LOCAL["inference"]
        | {
            "engine": "llama.cpp",
            "image": os.environ["SERVEFIT_E2E_BASE_IMAGE"],
            "gguf": f"/models/{gguf.name}",
            "dataDirs": [f"{tmp_path}/app:/app", str(folder), f"{gguf.parent}:/models"],
            "cpu": "900m",
            "extraArgs": ["--threads", "1"],
        },
        "loadTest": SHORT_TEST | {"image": os.environ["SERVEFIT_E2E_LOAD_IMAGE"]},
    }
