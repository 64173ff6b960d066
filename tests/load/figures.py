"""Stages and results that are made from requests with known times."""

from servefit.load.config.workload import Workload
from servefit.load.master.judge import check_targets, give_verdict
from servefit.load.master.stage_stats import StageStats
from servefit.load.result import Result, Run
from servefit.load.worker.histogram import Histogram
from servefit.load.worker.messages import Report, Row

NOTHING = Histogram().pack()
TEN_SECONDS = {"users": 2, "duration": "10s"}


def ok(sent=0, ttft=1, tokens=11, **more):
    """A tenth of a second for each token after the first."""
    last = ttft + (tokens - 1) / 10
    return Row(sent, last, ttft=ttft, last_token=last, output_tokens=tokens, prompt_tokens=100, **more)


def workload_of(stage=TEN_SECONDS, **more):
    return Workload.model_validate({"stages": [stage], **more})


def stage_of(rows, workload=None, index=0, streamed=True, **report):
    workload = workload or workload_of()
    stats = StageStats(index, workload.stages[0], workload, streamed)
    end = (workload.warmup or 0) + 10
    last = Report(index, [], NOTHING, NOTHING, 0, end, cpu_s=1, memory_mb=50, stopped_sending_at=end)
    stats.add_report("worker", last._replace(**report))
    for row in rows:
        stats.add(row)
    check_targets(stage := stats.result(), workload.slo)
    return stage


def result_of(stages, workload, status="completed"):
    run = Run(id="1", started_at="", url="", protocol="tgi", seed=1, workload={}, status=status)
    result = Result(run=run, stages=stages)
    result.verdict = give_verdict(result, workload, None, [])
    return result


def lags(seconds):
    (histogram := Histogram()).add(seconds)
    return histogram.pack()
