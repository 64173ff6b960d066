"""Whole runs against a simulated server, with the real schedule, search and judges."""

from servefit.report.loaded import parse
from tests.load.simulation import Server, simulate_run
from tests.report.results import result_of


def simulated(test, seed, slowdown=1.0, slots=8):
    """At its usual speed, the server can finish about 7 requests a second."""
    server = Server(slots, prefill_s=0.05 * slowdown, token_s=0.02 * slowdown, tokens=(20, 80))
    result = result_of([], slo=test.get("slo"), workload=test, seed=seed, id=f"{seed}-{slowdown}-{slots}")
    simulate_run(server, test, seed, result=result)
    return parse(result.run.id, result.run.id, result.model_dump_json().encode())
