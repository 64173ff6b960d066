"""A plan for people and for JSON."""

import math
from dataclasses import asdict
from typing import Any

from servefit.plan.plan import Plan
from servefit.spec.clouds import ON_DEMAND
from servefit.spec.load_test import LoadTest


def as_json(plan: Plan) -> dict[str, Any]:
    compute, record, run = plan.compute, plan.server.record, plan.run
    price = compute and compute.price
    return {
        "provider": plan.spec.cluster.provider,
        "url": plan.server.target.url,
        "server": record and record.model_dump(),
        "launch": compute.launch.as_json() if compute and compute.verdict else None,
        "pool": compute
        and {
            "instance_type": compute.instance_type,
            "count": compute.count,
            "spot": compute.spot,
            "order": plan.spec.resource.purchase,
            "disk_gib": compute.disk_gib,
            "node_price": price and asdict(price) | {"spot": price.spot},
        },
        "max_usd_hour": plan.cloud and plan.cloud.max_usd_hour,
        "load_test": run
        and {"workers": run.test.workers, "deadline_s": run.deadline_s, "settings_hash": run.settings_hash},
        "summary": as_lines(plan),
    }


def as_lines(plan: Plan) -> list[str]:
    lines = [
        *_server_lines(plan),
        *plan.server.notes,
        *plan.add_ons.notes,
        *(plan.cloud.notes if plan.cloud else ()),
    ]
    if plan.run and plan.run.test.autostart:
        test = plan.run.test
        load = [f"{len(test.stages)} stage(s)"] if test.stages else []
        if test.search:
            load.append("a search")
        lines.append(
            f"Load test: {' and '.join(load)}, from {test.workers} worker(s). {_at_most(plan, test)}"
        )
    elif plan.run:
        lines.append(f"Load test: driven by hand from Locust's page: {page_of(plan)}")
    return lines


def _at_most(plan: Plan, test: LoadTest) -> str:
    """Returns the test's time and cost if every stage runs to all of its caps."""
    minutes, usd_hour = math.ceil(test.planned_seconds / 60), plan.cloud and plan.cloud.max_usd_hour
    cost = f", which cost ${usd_hour * minutes / 60:.2f}" if usd_hour else ""
    return f"Once the server is ready, it takes at most {minutes} minutes{cost}."


def page_of(plan: Plan) -> str:
    """Returns the address of Locust's page, or the command that brings it to this computer."""
    if plan.job:
        return f"kubectl port-forward -n {plan.namespace} service/{plan.job.name} {plan.job.variables['web_port']}"
    return plan.local_run.process.ready_url if plan.local_run else ""


def _server_lines(plan: Plan) -> list[str]:
    compute, record = plan.compute, plan.server.record
    if not compute or not record:
        return [f"Server: {plan.server.target.url}, which exists already."]
    nodes = compute.machine.label if compute.machine else record.machine or "the cluster's nodes"
    if compute.count > 1:
        nodes = f"{compute.count} x {nodes}"
    what = f"{record.model} with {record.engine}" if record.model else "your own server"
    if (purchase := plan.spec.resource.purchase) != ON_DEMAND:
        nodes += f", {purchase}"
    lines = [f"Server: {what} on {nodes}, {record.replicas} replica(s)."]
    if compute.verdict and record.fit:
        launch = compute.launch
        lines.append(f"Fits. {'Per GPU' if compute.gpus else 'In RAM'}: {compute.verdict.budget}.")
        lines.append(
            f"The cache holds {record.fit.kv_tokens:,} tokens; context {launch.max_model_len:,}, "
            f"tensor parallel {launch.tensor_parallel}, pipeline parallel {launch.pipeline_parallel}."
        )
    return lines
