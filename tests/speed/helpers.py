from servefit.load.config.workload import Workload
from servefit.load.traffic.stream import traffic_of
from servefit.speed import Forecast, replica_of
from tests.fit.helpers import CATALOG, check, model, node


def replica(preset, gpu="H100-80GB", gpus=1, nodes=1, **launch):
    """`gpu` is a Machine, a machine type or the name of a GPU."""
    machine = (CATALOG.machine(gpu) or node(gpu, gpus)) if isinstance(gpu, str) else gpu
    return replica_of(model(preset), machine, check(preset, machine, nodes, **launch))


def lengths_of(prompt, output, **more):
    return {"prompts": {"promptTokens": prompt, "outputTokens": output, **more}}


def forecast(one, test, slo=None, routing="service"):
    if not one.work.generates:
        test = {"prompts": {"promptTokens": test["prompts"]["promptTokens"]}, "protocol": "openai-embeddings"}
    return Forecast(one, traffic_of(Workload.model_validate({**test, "slo": slo})), routing)


def predict(one, test, users):
    return forecast(one, test).speed(users)


def capacity_of(one, test, unit, slo=None):
    return forecast(one, test, slo).capacity(unit)
