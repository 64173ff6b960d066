"""Made-up results, judged by the real judge."""

from itertools import product

from servefit.load.config.workload import Workload
from servefit.load.master.judge import check_targets, give_verdict
from servefit.load.result import Distribution, Result, Run, StageResult
from servefit.load.store import TIMELINE_FILE, RunStore, Second, to_csv
from servefit.report.loaded import parse

SLO = {"ttftP95": "500ms", "tpotP95": "50ms"}
LIST_PRICE = {"usd_hour": 0.9, "region": "us-central1", "date": "2026-08-01", "spot": False}
FIT = {
    "weights_gib_per_gpu": 15.0,
    "overhead_gib_per_gpu": 1.5,
    "kv_gib_per_gpu": 3.5,
    "total_gib_per_gpu": 22.0,
    "kv_tokens": 28_000,
    "conservative": False,
}
SERVER = {"model": "llama", "machine": "g2-standard-8", "gpu": "L4", "gpus_per_replica": 1, "fit": FIT}
BUSY = [{"kind": "generator_cpu", "message": "a worker was busy"}]
MARKUP = (
    "</pre></td></title><script>document.title='run'</script><img src=x onerror=alert(1)> $\\frac{$ &amp;"
)


def times(p95):
    return Distribution(
        count=100, mean=p95 / 2, p50=p95 / 2, p90=p95 * 0.9, p95=p95, p99=p95 * 1.2, max=p95 * 2
    )


def stage(users, tokens_per_s, ttft_p95, **more):
    return {
        "load": {"users": users},
        "duration_s": 60,
        "requests": {"succeeded": 100},
        "throughput": {"output_tokens_per_s": tokens_per_s, "requests_per_s": tokens_per_s / 100},
        "ttft_ms": times(ttft_p95),
        "tpot_ms": times(20 + ttft_p95 / 100),
        "latency_ms": times(2000 + 2 * ttft_p95),
    } | more


def knee(scale=1):
    """The second stage is the best: the third is faster, but late."""
    return [stage(1, 50 * scale, 100), stage(8, 250 * scale, 400), stage(32, 300 * scale, 3000)]


def result_of(stages=None, *, slo=SLO, workload=None, **run):
    test = Workload.model_validate({"slo": slo, **(workload or {})})
    defaults = {
        "id": "run-1",
        "started_at": "2026-08-02T10:00:00Z",
        "status": "completed",
        "url": "http://127.0.0.1:8000",
        "protocol": "openai-chat",
        "model": "llama",
        "seed": 7,
        "workload": test.model_dump(mode="json", exclude_none=True),
        "prompts": {"exact_lengths": True},
        "server": SERVER,
        "price": LIST_PRICE,
    }
    result = Result(run=Run.model_validate(defaults | run))
    for index, each in enumerate(knee() if stages is None else stages):
        result.stages.append(StageResult.model_validate(each | {"index": index}))
        check_targets(result.stages[-1], test.slo)
    result.verdict = give_verdict(result, test, None, [])
    return result


def reading_of(name, *stages, **more):
    return parse(name, name, result_of(*stages, **more).model_dump_json().encode())


def save(out, result, seconds=5):
    """Into a folder or a bucket, as the load test does. Returns where the files lie."""
    files = RunStore(str(out), result.run.id)
    result.run.location = files.location
    files.begin(result)
    rows = [
        Second(
            stage=each.index,
            second=second,
            unix_time=second,
            in_flight=each.load.users or 1,
            output_tokens=each.throughput.output_tokens_per_s,
        )
        for each in result.stages
        for second in range(seconds)
    ]
    files.write(TIMELINE_FILE, to_csv([Second.model_fields, *(row.model_dump().values() for row in rows)]))
    files.write("requests/stage-00-part-0000.csv", "worker\n0\n")
    return files.location


def full_of_markup():
    """Arguments for `result_of`, with markup wherever a user or a server chooses the words."""
    failures, marks = [{"cause": MARKUP, "count": 1, "sample": MARKUP}], [{"kind": "x", "message": MARKUP}]
    named = dict.fromkeys(("model", "machine", "gpu", "image"), MARKUP)
    return dict.fromkeys(("url", "engine", "tokenizer", "failure"), MARKUP) | {
        "stages": [stage(1, 50, 100, failures=failures, marks=marks)],
        "server": SERVER | named | {"command": [MARKUP]},
        "price": LIST_PRICE | {"region": MARKUP},
        "stack": {"name": MARKUP, "provider": "gke", "config": {"inference": {"model": MARKUP}}},
    }


def experiment(count):
    """Results by name, as from `servefit run --vary` on up to five machines."""
    machines = {
        ("g2-standard-8", "L4"): (0.85, 1),
        ("a2-highgpu-1g", "A100-40GB"): (3.67, 5),
        ("a2-ultragpu-1g", "A100-80GB"): (5.07, 6),
        ("a3-highgpu-1g", "H100"): (11.06, 14),
        ("g2-standard-24", "L4"): (2.0, 1.7),
    }
    results = {}
    for (machine, gpu), dtype, seqs in list(product(machines, ("auto", "fp8"), (64, 256)))[:count]:
        usd_hour, scale = machines[machine, gpu]
        stages = knee(scale * (1.2 if dtype == "fp8" else 1) * (1.1 if seqs == 256 else 1))
        for each in stages:
            each["throughput"]["uncertainty"] = 0.03
            each |= {"prompt_tokens": 51_200, "output_tokens": 10_000}
        config = {"cluster": {"provider": "gke"}, "inference": {"kvCacheDtype": dtype, "maxNumSeqs": seqs}}
        name = f"llama-{machine}-kvCacheDtype-{dtype}-maxNumSeqs-{seqs}"
        results[name] = result_of(
            stages,
            id=name,
            server=SERVER | {"machine": machine, "gpu": gpu},
            price=LIST_PRICE | {"usd_hour": usd_hour},
            stack={"name": "llama", "provider": "gke", "config": config},
        )
    return results


def replay_of_conversations():
    """A stage with every optional part of a result."""
    spans = [
        {"start_s": 60 * minute, "duration_s": 60, "requests": 120, "failed": 0}
        | {"ttft_p50_ms": p95 / 3, "ttft_p95_ms": p95, "latency_p50_ms": 2000, "latency_p95_ms": 2000 + p95}
        for minute, p95 in enumerate((200, 240, 910, 300, 220))
    ]
    turns = [
        {"turn": 1, "requests": 60, "mean_prompt_tokens": 500, "ttft_p50_ms": 90, "cached_share": 0},
        {"turn": 2, "last_turn": 4, "requests": 40, "mean_prompt_tokens": 1100, "ttft_p50_ms": 61.5},
    ]
    parts = {"over_time": spans, "worst_minute": spans[2], "turns": turns, "first_answer_ms": times(1800)}
    return stage(1, 200, 400, load={"rate": 2, "replay": 2}, cached_share=0.62, **parts)


def size_of(fleet):
    return fleet.replicas, fleet.nodes, fleet.usd_hour
