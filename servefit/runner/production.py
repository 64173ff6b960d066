"""The stack that serves a rate with the settings that a run has measured."""

import copy
import math
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from pydantic.alias_generators import to_camel

from servefit.engines import ENGINES
from servefit.engines.operation import operation_of
from servefit.load.config.context import ServerRecord
from servefit.load.config.keys import dig
from servefit.plan.check import check
from servefit.plan.secrets import PLACEHOLDER
from servefit.report import cost
from servefit.report.loaded import LoadedResult
from servefit.report.measured import measured_bill
from servefit.runner.recommended import Config, create_file, stack_error
from servefit.spec.clouds import CLOUD_OF
from servefit.spec.variables import HIDDEN

# The keys that belong to the test, or that the new scaling replaces.
LEFT_OUT = (
    *("loadTest", "keepFor", "maxHourlyUsd", "cluster.serviceAccount", "pods.loadTest", "inference.replicas"),
    *(
        f"inference.kserve.{key}"
        for key in ("minReplicas", "maxReplicas", "scaleMetric", "scaleTarget", "canary")
    ),
)


def write_serving_stack(file: Path, loaded: LoadedResult, load: cost.RequiredLoad) -> list[str]:
    """Writes the stack, and returns sentences on what it does and on what the user must still do."""
    stack, server, quote = loaded.context.stack, loaded.context.server, loaded.quote(load)
    if load.rate is None:
        raise stack_error("needs the load to serve. Add --rate.", "missing-value")
    if not (stack and server and stack.config) or stack.provider == "local":
        cause = "needs the settings of a server that a stack ran on a cluster, and this result has none."
        raise stack_error(f"{cause} Measure one with `servefit run`.")
    if not quote:
        raise stack_error("no stage met the targets, so nothing says how many replicas it takes.")
    config = copy.deepcopy(stack.config)
    sentences = (
        ["The test's `maxHourlyUsd` is left out. Set one for this fleet."] if "maxHourlyUsd" in config else []
    )
    for path in LEFT_OUT:
        *parents, key = path.split(".")
        (dig(config, *parents) or {}).pop(key, None)
    resource, inference = config.setdefault("resource", {}), config.setdefault("inference", {})
    if not resource.get("flexStart"):
        inference.pop("schedulingTimeout", None)
    resource |= {"count": quote.fleet.nodes} | ({"instanceType": server.machine} if server.machine else {})
    inference |= {key: value for key, value in _chosen_settings(inference, server) if key not in inference}
    threshold = max(1, math.floor(round(_concurrency_at_limit(loaded, server) / (1 + load.headroom), 6)))
    most, day = quote.fleet.replicas, (bill := measured_bill(loaded, load)) and bill.autoscaled
    least = 2 if most > 2 else 1  # with two, an update always leaves one to serve
    if day:  # the scaling that was priced for it
        least, most, threshold = day.least, day.most, day.requests_per_replica
    sentences.insert(0, _add_scaling(config, server, least, most, threshold))
    if not (load.headroom or day):
        sentences.append("That leaves no room while a new replica starts. `--headroom 30%` adds some.")
    if not loaded.result.verdict.trusted:
        sentences.append("The run cannot be trusted, so neither can these figures. Measure again first.")
    sentences += [
        f"The result does not hold the value of `{path}`. Write it in place of {PLACEHOLDER}."
        for path in _mark_hidden(config)
    ]
    required = CLOUD_OF[stack.provider].required_config if stack.provider in CLOUD_OF else {}
    sentences += [f"Set `{key}` in that file." for key in required]
    sentences.append(
        "A result holds no secrets, so set those that the tested stack had, such as `servefit:hfToken`."
    )
    heading = f"# Serves {load.rate:g} requests/s with {load.headroom:.0%} headroom, by a measured capacity."
    create_file(file, heading, required, {key: value for key, value in config.items() if value})
    return sentences + [f"Before `pulumi up`, mend {problem}" for problem in check(file).problems]


def _chosen_settings(inference: Config, server: ServerRecord) -> Iterator[tuple[str, Any]]:
    """Yields the values that the plan chose for the test, since without its load it might choose others."""
    engine = ENGINES.get(server.engine or "")
    if not engine or {"command", "template"} & inference.keys():
        return
    written = {word.partition("=")[0] for word in inference.get("extraArgs", ())}
    in_extra_args = {engine.role_of(flag).key for flag in written}
    for flag, value in pairwise([*server.command, "--"]):
        if flag.startswith("--") and (key := engine.role_of(flag).key) and key not in in_extra_args:
            yield to_camel(key), True if value.startswith("--") else yaml.safe_load(value)
    preset, kserve = inference.get("preset") or {}, inference.get("kserve") or {}
    is_engines_image = not (inference.get("image") or preset.get("image") or kserve.get("modelFormat"))
    if is_engines_image and (version := re.search(r":v?(\d+\.\d+\.\d+)", server.image or "")):
        yield "engineVersion", version[1]


def _concurrency_at_limit(loaded: LoadedResult, server: ServerRecord) -> float:
    """Returns the requests that one replica had at a time, at the rate that the run showed it to sustain."""
    capacity = cost.measured_capacity(loaded.result)
    assert capacity and loaded.result.best
    sustained = filter(cost.was_sustained, cost.full_stages(loaded.result).values())
    stage = min(
        sustained,
        key=lambda each: abs(cost.sustained_rate(each) - capacity.rate),
        default=loaded.result.best,
    )
    rate = cost.sustained_rate(stage)
    at_once = stage.mean_concurrency or rate * (stage.latency_ms.mean or 0) / 1000  # Little's law
    return at_once * min(1, capacity.rate / rate) / (capacity.replicas or max(1, server.replicas))


def _add_scaling(config: Config, server: ServerRecord, least: int, most: int, threshold: int) -> str:
    """Sets the replicas in the way that this server can scale, and returns the sentence that says so."""
    inference = config["inference"]
    kserve, own = inference.get("kserve") or {}, inference.pop("autoscale", None) or {}
    if kserve.get("mode") == "Knative":
        kserve |= {"minReplicas": least, "maxReplicas": most} | (
            {"scaleTarget": threshold} if most > least else {}
        )
    elif operation_of(server.engine or inference.get("engine") or "").load_gauges(1):
        inference["autoscale"] = own | {"min": least, "max": most, "requestsPerReplica": threshold}
        if (installs := config.get("cluster", {}).get("install")) is not None and "keda" not in installs:
            installs.append("keda")
    else:
        inference["replicas"] = most
        return f"It runs {most} replica(s), since servefit cannot autoscale this engine."
    return f"It runs {least} to {most} replica(s), one for every {threshold} requests running or waiting."


def _mark_hidden(node: Any, path: str = "") -> Iterator[str]:
    """Puts the placeholder where the result has hidden a value, and yields each such place."""
    items = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, value in items:
        name = value.get("name", key) if isinstance(value, dict) else key
        place = f"{path}.{key}".lstrip(".") if isinstance(node, dict) else f"{path}[{name}]"
        if isinstance(value, str) and HIDDEN in value:
            node[key] = value.replace(HIDDEN, PLACEHOLDER)
            yield place
        else:
            yield from _mark_hidden(value, place)
