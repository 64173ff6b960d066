"""The machines that the speed prediction ranks best for a stack, as variants to measure."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from servefit.load.config.stages import MAX_USERS
from servefit.plan import Stack
from servefit.plan.plan import plan_request
from servefit.problems import InputError, Problem
from servefit.report.machines import amount_text, lengths_text
from servefit.report.text import counted, rounded, usd
from servefit.runner.project import Project
from servefit.runner.variants import MACHINE_KEY, Axis, Setting, Variant
from servefit.sizing import Candidate, SizingRequest, choose
from servefit.spec.stack import Spec
from servefit.speed import Unit

AMPLE_RATE = 1e6  # so many nodes sustain it that only the price of a request counts
SPARE = 2  # finalists, in case the stack rules some out
BY_HAND = "Find machines with `servefit fit`, and name them with --instance-types."


def shortlist(
    project: Project,
    stack: str,
    most: int | None,
    rate: float | None,
    tell: Callable[[str], None],
    one_replica: bool = False,
) -> Axis:
    """Returns the best machines for `rate`, or else for the test's highest stage, with the nodes for the test.

    Without `most`, it is the stack's own machine. With `one_replica`, the test looks for the capacity of the
    fewest nodes that can be rented.
    """
    spec = project.spec(stack)
    request = _request_of(spec, Stack(stack, root=project.root, deploying=False))
    if not most:
        named = [
            each for each in request.machines if each.name.lower() == spec.resource.instance_type.lower()
        ]
        request, most = replace(request, machines=named or request.machines), 1
    at_rate: dict[Unit, float] = {"rate": rate or AMPLE_RATE}
    ranked_for = request if request.loads and not rate else replace(request, loads=at_rate)
    chosen, left_out = dict[Variant, Candidate](), list[str]()
    for finalist in choose(replace(ranked_for, finalists=most + SPARE)).finalists:
        candidate = replace(
            finalist, request=replace(request, nodes=finalist.verdict.nodes) if one_replica else request
        )
        if len(chosen) == most or not candidate.needed:
            continue
        variant = _variant(spec, candidate)
        try:
            project.plan(stack, changes=project.changes(stack, variant))
            chosen[variant] = candidate
        except InputError as error:  # such as for `maxHourlyUsd`
            left_out.append(f"{candidate.machine.name} is left out. {str(error).splitlines()[0]}")
    if not chosen and left_out:
        raise _error(left_out[0])
    if not chosen:
        message = (
            f"no machine in {spec.cluster.location} is predicted to fit the model and meet its targets. "
            "Relax `loadTest.slo`, or raise `resource.nodesPerReplica` to let a replica span nodes."
        )
        raise InputError(Problem("--shortlist", message, misfit=True, code="no-machine-fits"))
    load, lengths = ranked_for.loads[ranked_for.unit], lengths_text(request)
    purpose = "per request" if load == AMPLE_RATE else f"for {amount_text(load, ranked_for.unit)}"
    tell(f"Predicted to be cheapest {purpose}, with {lengths} (one machine for each kind of GPU):")
    for line in (*map(_describe, chosen.values()), *left_out):
        tell(f"  {line}")
    if len(chosen) < most and len(request.machines) > 1:
        tell(f"  No other GPU in {spec.cluster.location} is predicted to meet the targets.")
    test = _capacity_test(spec, list(chosen.values())) if one_replica else ()
    return [(*variant, *test) for variant in chosen]


def _capacity_test(spec: Spec, candidates: Sequence[Candidate]) -> Variant:
    """Returns one test for all of them, so that their results can be compared."""
    test, unit = spec.load_test, candidates[0].request.unit
    assert test
    if test.search:
        return ()
    if not (test.slo and test.slo.targets):  # a search needs a target, and without one a full server tells
        users = 2 * max(each.fleet.replicas * each.capacity.most_running for each in candidates)
        return (Setting.of("loadTest.stages", [{"users": min(MAX_USERS, users)}]),)
    ends = [each.fleet.replicas * end for each in candidates for end in each.capacity.range]
    least = 0.001 if unit == "rate" else 1
    low, high = max(least, min(MAX_USERS / 4, min(ends) / 2)), min(MAX_USERS, max(2 * least, 2 * max(ends)))
    low, high = (float(f"{each:.2g}") if unit == "rate" else round(each) for each in (low, high))
    return Setting.of("loadTest.stages", None), Setting.of(
        "loadTest.search", {"by": unit, "min": low, "max": high}
    )


def _request_of(spec: Spec, stack: Stack) -> SizingRequest:
    """Returns the stack's request, without what it has fixed for its own machine."""
    if not spec.cluster.cloud or spec.resource.existing_pool or not spec.load_test:
        raise _error("it needs a stack on `gke` or `aks` that creates its GPU pool and has a `loadTest`.")
    if spec.resource.reservation:
        raise _error("a reservation holds one machine type. Remove `resource.reservation` to try others.")
    if not (request := plan_request(spec, stack)):
        raise _error(f"a prediction needs a `preset` or a `model` whose fit is checked. {BY_HAND}")
    if not request.traffic:
        cause = (
            "nothing is predicted for `loadTest.bestOf`, or for a `prompts.file` that cannot be read here."
        )
        raise _error(f"{cause} {BY_HAND}")
    loads = {} if spec.load_test.search else request.loads  # a search finds the capacity of any nodes
    return replace(request, loads=loads, nodes=None, replicas=None, gpus=None)


def _variant(spec: Spec, candidate: Candidate) -> Variant:
    """Returns the settings that differ from the stack's, which keeps the result's name short."""
    launch, nodes = candidate.launch, candidate.fleet.nodes
    values: dict[str, object] = {MACHINE_KEY: candidate.machine.name}
    if nodes != spec.resource.count:
        values["resource.count"] = nodes
    if candidate.machine.gpu_count * nodes > 1:
        values["inference.tensorParallel"] = launch.tensor_parallel
        values["inference.pipelineParallel"] = launch.pipeline_parallel
    values |= {f"inference.{key}": None for key in ("replicas", "gpus") if getattr(spec.inference, key)}
    return tuple(Setting.of(key, value) for key, value in values.items())


def _describe(candidate: Candidate) -> str:
    fleet, unit = candidate.fleet, candidate.request.unit
    low, high = (fleet.replicas * end for end in candidate.capacity.range)
    price = f", {usd(fleet.usd_hour)} an hour" if fleet.usd_hour else ""
    capacity = f"{rounded(low)} to {amount_text(high, unit)}"
    return (
        f"{fleet.nodes} x {candidate.machine.label}, {counted(fleet.replicas, 'replica')}{price}: {capacity}"
    )


def _error(message: str) -> InputError:
    return InputError.at("--shortlist", message, code="no-shortlist")
