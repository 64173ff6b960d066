from servefit.load.config.slo import Slo
from servefit.load.traffic.stream import RequestMeans
from servefit.speed import replica_of
from tests.fit.helpers import CATALOG, check, model, node


def replica(preset, gpu="H100-80GB", gpus=1, nodes=1, **launch):
    """`gpu` is a Machine, a machine type or the name of a GPU."""
    machine = (CATALOG.machine(gpu) or node(gpu, gpus)) if isinstance(gpu, str) else gpu
    return replica_of(model(preset), machine, check(preset, machine, nodes, **launch))


def means(prompt, output):
    return RequestMeans(prompt, output, reusable_tokens=0, turns=1)


def targets(**slo):
    return Slo.model_validate(slo).targets
