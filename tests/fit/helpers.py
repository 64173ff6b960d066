from servefit.catalog import Catalog, Machine
from servefit.fit import EngineArgs, check_fit

CATALOG = Catalog()
LLAMA_8B = "llama-3.1-8b-instruct"


def model(preset):
    return CATALOG.presets[preset].model


def node(gpu, count=1):
    """A host so ample that only its GPUs matter."""
    return Machine(f"{count} x {gpu}", None, CATALOG.gpus[gpu], count, vcpu=16 * count, ram_gib=128 * count)


def check(preset, machine, nodes=1, **launch):
    """`machine` is a Machine, a machine type or the name of one GPU."""
    if isinstance(machine, str):
        machine = CATALOG.machine(machine) or node(machine)
    return check_fit(model(preset), machine, nodes, EngineArgs(**launch), CATALOG.presets[preset].min_gpus)


def text(problems):
    return "\n".join(map(str, problems))
