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
