import itertools

import pytest

from servefit.load.master.server_metrics import ANSWERED, parse_sample, summarize, was_reset
from servefit.load.store import read_timeline
from tests.load.runs import marks, requests
from tests.load.servers import openai, serving

DCGM = """# HELP DCGM_FI_DEV_GPU_UTIL GPU utilization (in %).
DCGM_FI_DEV_GPU_UTIL{gpu="0",modelName="NVIDIA L4"} 90
DCGM_FI_DEV_GPU_UTIL{gpu="1",modelName="NVIDIA L4"} 70
DCGM_FI_DEV_FB_USED{gpu="0"} 20480
DCGM_FI_DEV_FB_FREE{gpu="0"} 2048
"""


def vllm(count):
    return f"""# TYPE vllm:kv_cache_usage_perc gauge
vllm:kv_cache_usage_perc{{engine="0",model_name="a }} b"}} 0.25
vllm:kv_cache_usage_perc{{engine="1",model_name="a }} b"}} 0.75
vllm:num_requests_waiting{{engine="0"}} 2.0
vllm:num_requests_waiting{{engine="1"}} 3.0
vllm:num_requests_waiting_by_reason{{reason="capacity"}} 99.0
vllm:num_requests_running NaN
vllm:num_preemptions_total{{engine="0"}} {count}.0
vllm:prefix_cache_hits_total {count}
vllm:prefix_cache_queries_total {4 * count}
vllm:cache_config_info{{block_size="16",num_gpu_blocks="100"}} 1.0
"""


def test_gauges_are_of_the_window_and_counters_are_their_growth():
    first, last = parse_sample(vllm(10)), parse_sample(vllm(13))
    assert summarize(first, [last], last, False).model_dump(exclude_none=True) == {
        "kv_cache_usage": {"mean": 0.5, "max": 0.5},
        "requests_waiting": {"mean": 5, "max": 5},
        "preemptions": 3,
        "prefix_cache_hit_rate": 0.25,
        "kv_cache_capacity_tokens": 1600,
    }


def test_vllms_own_count_of_the_cache_is_taken_where_it_gives_one():
    line = 'vllm:cache_config_info{{block_size="16",kv_cache_size_tokens="{}",num_gpu_blocks="14745"}} 1.0'
    sizes = [parse_sample(line.format(tokens))["kv_cache_capacity_tokens"] for tokens in (49545, None)]
    assert sizes == [49545, 235920]


def test_an_address_that_gives_no_metrics_is_named_once_without_its_query(start):
    with serving(openai) as server, serving(lambda _: "process_start_time_seconds 1") as page:
        workload = {"stages": requests(2)["stages"] * 2, "gpuMetricsUrl": f"{page.url}/gpu?key=secret"}
        run = start(server.url, workload, target={"metricsUrl": f"{server.url}/metricks"})
        missing, unknown = (note for note in run.result().verdict.notes if "No metrics" in note)
    assert f"{server.url}/metricks: http_404" in missing
    assert f"{page.url}/gpu: its reply holds none" in unknown
    assert missing in run.log


@pytest.mark.parametrize("name", ["sglang:num_queue_reqs", "llamacpp:requests_deferred", "tgi_queue_size"])
def test_other_servers_names(name):
    assert parse_sample(f"{name} 4\r\n") == {"requests_waiting": 4}


@pytest.mark.parametrize(
    "text", ["<html>", "tgi_queue_size many", 'tgi_queue_size{a="', "vllm:cache_config_info 1"]
)
def test_what_cannot_be_read_is_left_out(text):
    assert summarize({}, [parse_sample(text)], parse_sample(text), False) is None


def test_a_restart_shows_in_a_counter_or_the_start_time_but_not_in_a_missed_sample():
    assert was_reset([{"preemptions": 5}, {}, {"preemptions": 0}])
    assert was_reset([{"started": 1}, {"started": 2}])
    assert not was_reset([{"preemptions": 5, "started": 1}, {}, {"preemptions": 5, "started": 1}])


def test_a_run_samples_both_sources_and_marks_a_restart(start):
    counts = itertools.count(100)

    def answer(request):
        if request.path != "/metrics":
            return openai(request)
        second_stage_began = (
            "Stage 2" in run.log and len(server.bodies) > run.stored.stages[0].requests.counted
        )
        return vllm(0 if second_stage_began else next(counts))

    with serving(answer) as server, serving(lambda _: DCGM) as exporter:
        # With few requests, one that ends just after the window would leave the throughput uncertain.
        stages = [{"rate": 25, "duration": "2s"}, {"users": 1, "requests": 1}]
        workload, target = (
            {"stages": stages, "gpuMetricsUrl": exporter.url},
            {"metricsUrl": f"{server.url}/metrics"},
        )
        run = start(server.url, workload, target=target, env={"SERVEFIT_API_KEY": "sk-1"})
        steady, restarted = run.result().stages
    assert (marks(steady), marks(restarted), restarted.server.preemptions) == ([], ["server_disrupted"], None)
    assert (steady.server.gpu_utilization.mean, steady.server.gpu_memory_total_gib) == (0.8, 22)
    assert steady.server.preemptions > 0
    assert 0.5 in [second.kv_cache_usage for second in read_timeline(str(run.out))]
    assert not any("Authorization" in request.headers for request in exporter.requests)


TRITON = """nv_inference_pending_request_count{model="ensemble",version="1"} 0
nv_trt_llm_request_metrics{model="tensorrt_llm",request_type="waiting",version="1"} 3
nv_trt_llm_request_metrics{model="tensorrt_llm",request_type="max",version="1"} 512
nv_trt_llm_request_metrics{model="tensorrt_llm",request_type="scheduled",version="1"} 2
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="tokens_per",model="tensorrt_llm"} 64
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="used",model="tensorrt_llm"} 25
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="max",model="tensorrt_llm"} 100
nv_gpu_utilization{gpu_uuid="GPU-0"} 0.5
nv_gpu_memory_used_bytes{gpu_uuid="GPU-0"} 2147483648
"""
BUSY = {"requests_running": 2, "kv_cache_usage": 0.25}


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        ("sglang_num_running_reqs 2\nsglang_token_usage 0.25", BUSY | {"preemptions": 0}),
        ('ray_vllm:num_requests_running{a="b"} 2 1700000000\nray_vllm_kv_cache_usage_perc 2.5e-1', BUSY),
        ("trtllm_num_requests_running 2\ntrtllm_kv_cache_utilization 0.25", BUSY),
        (
            "\n".join(
                f'sglang:num_running_reqs{{dp_rank="{d}",tp_rank="{t}"}} 2' for d in "01" for t in "01"
            ),
            {"requests_running": 4, "preemptions": 0},
        ),
        (
            TRITON,
            BUSY
            | {"requests_waiting": 3, "kv_cache_capacity_tokens": 6400}
            | {"gpu_utilization": 0.5, "gpu_memory_used_gib": 2},
        ),
    ],
)
def test_the_forms_that_engines_and_routers_export(text, figures):
    assert parse_sample(text) == figures


def test_a_counter_that_appears_during_the_stage_began_at_zero():
    last = parse_sample("tgi_request_generated_tokens_sum 40")
    assert summarize({ANSWERED: 1}, [], last, False).output_tokens == 40
    assert summarize({}, [], last, False) is None
