"""The load test: what it sends, to where, what its result records, and its process on this computer."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from servefit.load.config.context import PriceRecord, RunContext, StackRecord
from servefit.load.config.prediction import Prediction
from servefit.load.config.section import MAX_DURATION_S
from servefit.load.config.settings import RunSettings
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context, Stack
from servefit.plan.loadtest.traffic import plan_traffic
from servefit.plan.names import digest
from servefit.plan.server.local import HOST, own_port
from servefit.plan.server.server import Process, Server
from servefit.spec.load_test import LoadTest
from servefit.spec.stack import Spec
from servefit.spec.variables import context_to_show

LEAST_READY_S = 1800
MAX_RECORDED_CONFIG_BYTES = 32 * 1024  # the result must fit an annotation


@dataclass(frozen=True)
class RunPlan:
    """A planned load test, which is the same on this computer and on a cluster."""

    test: LoadTest
    settings: RunSettings
    settings_hash: str  # the test runs again when this changes
    prompts_file: Path | None  # on this computer

    @property
    def deadline_s(self) -> int:
        return round(self.settings.ready_timeout + self.test.planned_seconds)


def plan_run(
    context: Context, test: LoadTest, server: Server, compute: Compute | None, prediction: Prediction | None
) -> RunPlan:
    traffic = plan_traffic(context, test, server, compute)
    written = traffic.test.model_dump(mode="json", exclude_defaults=True)  # a new default reruns nothing
    settings_hash = digest([server.revision, written, traffic.content_hash])
    price = compute.price if compute else None
    record = RunContext(
        settings_hash=settings_hash,
        stack=StackRecord(
            name=context.stack.name,
            provider=context.spec.cluster.provider,
            location=context.spec.cluster.location,
            config=_recorded_config(context.spec),
            varied=list(context.stack.varied),
        ),
        server=server.record,
        price=PriceRecord.of(price, server.record.nodes) if price and server.record else None,
    )
    # It stays out of the hash, so that a better prediction runs no test again.
    predicted = {"prediction": prediction.model_dump(mode="json")} if prediction else {}
    settings = RunSettings.model_validate(
        {
            "target": server.target,
            "workload": traffic.test.workload(),
            "workers": test.workers,
            "ready_timeout": f"{max(LEAST_READY_S, server.ready_s)}s",
            "context": context_to_show(record).model_dump(mode="json") | predicted,
        }
    )
    run = RunPlan(traffic.test, settings, settings_hash, traffic.file)
    if run.deadline_s > MAX_DURATION_S:
        context.diagnostics.error(
            "loadTest",
            "could take longer than the limit of 30 days. Shorten its stages.",
            code="test-too-long",
        )
        context.diagnostics.raise_errors()
    return run


def with_prompts_at(settings: RunSettings, place: str) -> RunSettings:
    prompts = settings.workload.prompts.model_copy(update={"file": place})
    return settings.model_copy(update={"workload": settings.workload.model_copy(update={"prompts": prompts})})


def _recorded_config(spec: Spec) -> dict[str, object]:
    config = spec.model_dump(
        mode="json", exclude_unset=True, exclude={"hf_token", "api_key", "headers", "allow_changes"}
    )
    return config if len(json.dumps(config)) <= MAX_RECORDED_CONFIG_BYTES else {}


@dataclass(frozen=True)
class LocalRun:
    process: Process
    out: str | None  # None when the swarm is driven by hand, which gives no result


def plan_local_run(stack: Stack, run: RunPlan) -> LocalRun:
    test, web_port = run.test, own_port(stack, "web")
    out = (test.output_bucket or str(stack.results_folder)) if test.autostart else None
    settings = run.settings.model_copy(update={"out": out, "web_port": None if out else web_port})
    if run.prompts_file:
        settings = with_prompts_at(settings, str(run.prompts_file))
    file = str(stack.work_folder / "load.json")
    process = Process(
        name="load",
        revision=run.settings_hash,
        command=(sys.executable, "-m", "servefit.load", file),
        ready_url=f"http://{HOST}:{web_port}/",
        ready_s=settings.ready_timeout,
        files={file: settings.model_dump_json()},
    )
    return LocalRun(process, out)
