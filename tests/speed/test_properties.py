"""What physics demands of every prediction. The bounds come from the model and the datasheet alone."""

from dataclasses import replace

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.fit.helpers import CATALOG, model
from tests.speed.helpers import capacity_of, lengths_of, predict, replica

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)
GPUS = [name for name, gpu in CATALOG.gpus.items() if gpu.speed]
PRESETS = [name for name, preset in CATALOG.presets.items() if preset.model.weights_gib < 150]
lengths = st.tuples(st.integers(1, 3000), st.integers(2, 1000))
users = st.integers(1, 400)
ROUNDING = 1 + 1e-9
CHANCE = 1.1  # requests that fall into step, or preempt each other, change a simulated figure by this much


@st.composite
def servers(draw):
    preset, gpu = draw(st.sampled_from(PRESETS)), draw(st.sampled_from(GPUS))
    launch = {
        "pipeline_parallel": draw(st.sampled_from([None, None, 2])),
        "max_num_seqs": draw(st.sampled_from([None, 4, 64])),
        "enforce_eager": draw(st.booleans()),
    }
    one = replica(preset, gpu, draw(st.sampled_from([1, 2, 4, 8])), **launch)
    assume(one and one.work.generates)
    return model(preset), one


def active_parameters(model):
    idle = (
        model.expert_parameters * (1 - model.experts.per_token / model.experts.count) if model.experts else 0
    )
    return model.layer_parameters - idle


@seeded
@given(servers(), lengths, users)
def test_no_token_is_faster_than_reading_its_weights(server, lengths, users):
    model, one = server
    read = active_parameters(model) * (model.quantization.bits / 8 if model.quantization else 2)
    least_ms = read / (one.gpu.bandwidth_gb_s * 1e6 * one.verdict.launch.tensor_parallel)
    speed = predict(one, lengths_of(*lengths), users)
    assert speed.tpot_ms_range[0] * ROUNDING >= least_ms
    assert speed.output_tokens_per_s_range[1] <= users * 1000 / least_ms * ROUNDING


@seeded
@given(servers(), lengths, users)
def test_no_server_computes_more_than_its_peak(server, lengths, users):
    model, one = server
    peak = one.gpu.tflops * 1e12
    if quantization := model.quantization:
        peak = max(peak * (2 if quantization.int8 else 1), (one.gpu.fp8_tflops or 0) * 1e12)
    flops = 2 * active_parameters(model) * (sum(lengths) - 1)
    assert (
        predict(one, lengths_of(*lengths), users).requests_per_s_range[1] * flops
        <= peak * one.verdict.gpus_per_node * ROUNDING
    )


@seeded
@given(servers(), lengths, users)
def test_what_runs_is_within_the_cache_and_the_batch(server, lengths, users):
    verdict, speed = server[1].verdict, predict(server[1], lengths_of(*lengths), users)
    assert (
        speed.running * ROUNDING >= 1 and speed.running <= min(users, verdict.launch.max_num_seqs) * ROUNDING
    )
    held = speed.running * verdict.budget.cost.decoding_gib(lengths[0])
    assert speed.running == 1 or held <= verdict.kv_gib_per_gpu * ROUNDING
    assert (
        speed.output_tokens_per_s_range[0] < speed.output_tokens_per_s <= speed.output_tokens_per_s_range[1]
    )
    assert speed.tpot_ms_range[0] <= speed.tpot_ms < speed.tpot_ms_range[1]


@seeded
@given(servers(), lengths, users, st.integers(1, 200))
def test_more_users_get_more_tokens_but_each_more_slowly(server, lengths, users, more):
    few, many = (
        predict(server[1], lengths_of(*lengths), users),
        predict(server[1], lengths_of(*lengths), users + more),
    )
    assert few.output_tokens_per_s <= many.output_tokens_per_s * CHANCE
    assert few.tpot_ms <= many.tpot_ms * CHANCE


@seeded
@given(servers(), lengths, users, st.sampled_from(["bandwidth_gb_s", "tflops", "link_gb_s"]))
def test_a_faster_gpu_is_never_slower(server, lengths, users, figure):
    one = server[1]
    faster = replace(one, gpu=replace(one.gpu, **{figure: 2 * getattr(one.gpu, figure)}))
    assert (
        predict(one, lengths_of(*lengths), users).requests_per_s
        <= predict(faster, lengths_of(*lengths), users).requests_per_s * CHANCE
    )


@seeded
@given(servers(), lengths)
def test_a_longer_prompt_delays_the_first_token(server, lengths):
    longer = 2 * lengths[0], lengths[1]
    assert (
        predict(server[1], lengths_of(*lengths), 1).idle_ttft_ms
        <= predict(server[1], lengths_of(*longer), 1).idle_ttft_ms
    )


@seeded
@given(
    servers(),
    lengths,
    st.sampled_from(["users", "rate"]),
    st.sampled_from(["ttftP50", "ttftP99", "tpotP95", "itlP95", "latencyP90"]),
    st.integers(5, 5000),
)
def test_a_looser_target_allows_more(server, lengths, unit, key, ms):
    slos = ({key: f"{ms}ms"}, {key: f"{2 * ms}ms"}, None)
    tight, loose, free = (capacity_of(server[1], lengths_of(*lengths), unit, slo) for slo in slos)
    assert tight.amount <= loose.amount * CHANCE and loose.amount <= free.amount * CHANCE
    assert tight.range[0] <= tight.amount <= tight.range[1]
