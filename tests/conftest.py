import shlex
import signal

import pytest

# A signal that is ignored, as under nohup or in a background job, stays ignored in the processes that the tests
# start and then interrupt. A handler does not pass on to them.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def short_simulations(request, monkeypatch):
    """Thousands of tests make a plan, and only those of the prediction itself need its last few percent."""
    if request.path.parent.name != "speed" and "e2e" not in request.path.parts:
        monkeypatch.setattr("servefit.speed.forecast.RATE_REQUESTS", 500)


@pytest.fixture
def with_gpus(tmp_path, monkeypatch):
    """Installs a stand-in for nvidia-smi."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(*cards, said=None, status=0):
        said = said or "\n".join(f"{index}, GPU-{index}f3c, {card}" for index, card in enumerate(cards))
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho {shlex.quote(said)}\nexit {status}\n")
        (folder / "nvidia-smi").chmod(0o755)

    return install
