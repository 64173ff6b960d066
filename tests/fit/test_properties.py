from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from servefit.fit import ENGINES, EngineArgs, check_fit
from servefit.sizing import SizingRequest, machines_for, suggest
from tests.fit.helpers import CATALOG

presets = st.sampled_from(sorted(CATALOG.presets)).map(CATALOG.preset)
machines = st.sampled_from([name for name, one in CATALOG.machines.items() if one.gpu.capability >= 7]).map(
    CATALOG.machine
)
nodes = st.sampled_from([1, 1, 2, 4])
launches = st.builds(
    EngineArgs,
    engine=st.sampled_from(["vllm"] * 8 + sorted(ENGINES)),
    engine_version=st.sampled_from([None, None, "0.6.3", "0.8.4", "0.11.0", "0.19.0", "0.27.1"]),
    max_model_len=st.none() | st.sampled_from([1, 2048, 8192, 32768, 40000, 131072]),
    dtype=st.sampled_from(["auto"] * 6 + ["float16", "bfloat16", "float32"]),
    kv_cache_dtype=st.sampled_from(["auto", "auto", "auto", "fp8"]),
    quantization=st.sampled_from([None] * 5 + ["fp8"]),
    gpu_memory_utilization=st.none() | st.sampled_from([0.5, 0.9, 0.98]),
    max_num_seqs=st.sampled_from([None, None, 1, 512]),
    enforce_eager=st.booleans(),
    tensor_parallel=st.sampled_from([None] * 5 + [1, 2, 3, 8]),
    pipeline_parallel=st.sampled_from([None] * 5 + [1, 2]),
)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def with_memory(machine, mib):
    return replace(machine, gpu=replace(machine.gpu, memory_mib=mib))


@seeded
@given(presets, machines, nodes, launches)
def test_more_memory_never_turns_a_fit_into_a_misfit(preset, machine, count, launch):
    sizes = [int(4096 * 1.3**step) for step in range(20)]
    fits = [check_fit(preset.model, with_memory(machine, mib), count, launch).fits for mib in sizes]
    assert fits == sorted(fits)


@seeded
@given(presets, machines, launches)
def test_more_nodes_or_a_shorter_context_never_turn_a_fit_into_a_misfit(preset, machine, launch):
    by_nodes = [check_fit(preset.model, machine, count, launch).fits for count in (1, 2, 3, 8)]
    assert by_nodes == sorted(by_nodes)
    # vLLM's first engine reads shorter prompts whole, so there they can cost more.
    current = replace(launch, engine="vllm", engine_version=None)
    lengths = (131072, 32768, 8192, 1024)
    by_length = [check_fit(preset.model, machine, 1, replace(current, max_model_len=n)).fits for n in lengths]
    assert by_length == sorted(by_length)


@seeded
@given(presets, machines, nodes, launches, st.booleans())
def test_every_suggestion_fits(preset, machine, count, launch, spot):
    purchase = "spot" if spot else "on-demand"
    others = machines_for(CATALOG, purchase=purchase)
    request = SizingRequest(
        preset.model, launch, others, preset.min_gpus, purchase=purchase, nodes_per_replica=count
    )
    for each in suggest(request, machine, CATALOG):
        new = each.request
        verdict = check_fit(new.model, each.machine, new.nodes_per_replica, new.launch, new.min_gpus)
        assert verdict.fits
        assert not verdict.close_call


@seeded
@given(presets, machines, nodes, launches)
def test_the_launch_that_is_handed_on_is_the_one_that_was_checked(preset, machine, count, launch):
    first = check_fit(preset.model, machine, count, launch, preset.min_gpus)
    again = check_fit(preset.model, machine, count, first.launch, preset.min_gpus)
    assert again.fits == first.fits
    if first.fits:
        assert (again.launch, again.budget) == (first.launch, first.budget)
        assert first.kv_tokens >= first.launch.max_model_len // 16 * 16 * preset.model.has_cache
        assert (
            first.gpus_per_node * first.nodes == first.launch.tensor_parallel * first.launch.pipeline_parallel
        )
        assert first.gpus_per_node <= machine.gpu_count
        assert first.nodes <= count
