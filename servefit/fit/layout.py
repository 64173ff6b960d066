"""The ways to spread one replica over GPUs: tensor parallel inside a node, pipeline stages beyond."""

from dataclasses import dataclass

from servefit.catalog import Machine, Model
from servefit.fit.engines import MemoryModel
from servefit.fit.features import PATH, Features
from servefit.fit.launch import EngineArgs
from servefit.fit.weights import round_up
from servefit.problems import Diagnostics

VOCABULARY_PADDING = 64
MAX_STAGES = 32
NO_FEATURES = Features()


@dataclass(frozen=True)
class Layout:
    tensor: int
    pipeline: int
    nodes: int
    data: int = 1

    @property
    def gpus(self) -> int:
        return self.tensor * self.pipeline * self.data


def spreads(groups: int, pipeline: int, nodes: int) -> bool:
    """Tells whether each node gets as many tensor-parallel groups, and either whole ranks or a part of one rank."""
    each = groups // nodes
    return groups % nodes == 0 and (each % pipeline == 0 or pipeline % each == 0)


def why_indivisible(model: Model, tensor: int, features: Features = NO_FEATURES) -> str | None:
    draft = features.speculation and features.speculation.draft
    if part := _indivisible_heads(model, tensor) or _indivisible_widths(model, tensor, features):
        return part
    return f"{part} in the draft" if draft and (part := why_indivisible(draft, tensor)) else None


def _indivisible_heads(model: Model, tensor: int) -> str | None:
    if model.heads % tensor:
        return f"{model.heads} attention heads"
    for layer in model.distinct_layers:
        for heads in (cache.kv_heads for cache in layer.attention):
            if heads % tensor and tensor % heads:
                return f"{heads} KV heads"
        if layer.state and layer.state.heads % tensor:
            return f"{layer.state.heads} recurrent heads"
        if layer.state and layer.state.groups > 1 and layer.state.groups % tensor:
            return f"{layer.state.groups} Mamba groups"
    return None


def _indivisible_widths(model: Model, tensor: int, features: Features) -> str | None:
    if (vocabulary := round_up(model.vocab, VOCABULARY_PADDING)) % tensor:
        return f"vocabulary of {vocabulary:,}"
    widths, ranks = [(model.dense_width, tensor)], tensor * features.data_parallel
    if model.experts and not features.expert_parallel:
        widths.append((model.experts.width, ranks))
    elif model.experts and model.experts.count < ranks:
        return f"{model.experts.count} experts"
    for width, parts in widths:
        block = model.quantization.block if model.quantization and parts > 1 else 1
        if width % (parts * block):
            return f"MLP of width {width:,}" + (f", quantized in blocks of {block}," if block > 1 else "")
    return None


def _tensor_sizes(model: Model, engine: MemoryModel, launch: EngineArgs, gpus: int) -> list[int]:
    most = gpus if engine.splits_tensors else 1
    return [size for size in range(most, 0, -1) if not why_indivisible(model, size, launch.features)]


def _candidates(model: Model, engine: MemoryModel, launch: EngineArgs, gpus: int, nodes: int) -> list[Layout]:
    """Returns layouts, best first: fewest nodes, then widest tensor parallel, then fewest stages."""
    tensors = (
        [launch.tensor_parallel] if launch.tensor_parallel else _tensor_sizes(model, engine, launch, gpus)
    )
    most_stages = min(model.layers, MAX_STAGES) if engine.splits_layers else 1
    data = launch.features.data_parallel
    found = [
        Layout(tensor, groups // data, used, data)
        for used in range(1, min(nodes if engine.spans_nodes else 1, most_stages * data) + 1)
        for tensor in tensors
        for groups in range(used, gpus // tensor * used + 1, used)
        if groups % data == 0 and groups // data <= most_stages and spreads(groups, groups // data, used)
        if launch.pipeline_parallel in (None, groups // data)
    ]
    return found if engine.splits_tensors else found[::-1]  # llama.cpp spreads over every GPU it sees


def layouts(
    model: Model,
    machine: Machine,
    nodes: int,
    engine: MemoryModel,
    launch: EngineArgs,
    min_gpus: int,
    found: Diagnostics,
) -> list[Layout]:
    """Returns the valid layouts. Where there is none, it reports why and returns the nearest one."""
    gpus = max(1, machine.gpu_count)
    tensor, pipeline = launch.tensor_parallel or 1, launch.pipeline_parallel or 1
    candidates = _candidates(model, engine, launch, gpus, nodes)
    if message := _why_not_tensor(model, machine, engine, launch):
        found.error(
            "inference.tensorParallel" if tensor > 1 else PATH, message, code="indivisible", misfit=True
        )
    elif not candidates and (data := launch.features.data_parallel) > 1:
        found.error(
            PATH,
            f"{data} data-parallel ranks need {data * pipeline * tensor} GPUs, which do not spread evenly over "
            f"{nodes} node(s) of {machine.label}. Lower --data-parallel-size, or use more GPUs.",
            code="too-few-gpus",
            misfit=True,
        )
    elif not candidates:
        found.error(
            "inference.pipelineParallel",
            _why_no_stages(model, machine, nodes, engine, launch),
            code="no-pipeline-layout",
            misfit=True,
        )
    elif enough := [layout for layout in candidates if layout.gpus >= min_gpus]:
        return enough
    else:
        widest = max(candidates, key=lambda layout: layout.gpus)
        found.error(
            "resource.count",
            f"{model.name} needs at least {min_gpus} GPUs, but can use only {widest.gpus} of "
            f"{nodes} x {machine.label}. Add nodes, or choose a machine with more GPUs.",
            code="too-few-gpus",
            misfit=True,
        )
        return [widest]
    return [Layout(tensor, pipeline, 1, launch.features.data_parallel)]


def _why_not_tensor(model: Model, machine: Machine, engine: MemoryModel, launch: EngineArgs) -> str | None:
    gpus, tensor, features = max(1, machine.gpu_count), launch.tensor_parallel or 1, launch.features
    if tensor > 1 and not engine.splits_tensors:
        return f"{engine.label} splits a model by layers, not by tensors. Leave this unset."
    sizes = " or ".join(map(str, reversed(_tensor_sizes(model, engine, launch, gpus))))
    if not sizes:
        remedy = "Lower --data-parallel-size" if features.expert_parallel else "Add --enable-expert-parallel"
        part = why_indivisible(model, 1, features)
        return f"the {part} of {model.name} cannot be divided among {features.data_parallel} ranks. {remedy}."
    if tensor > gpus:
        return f"tensor parallel stays in one node, and {machine.label} lacks {tensor} GPUs. Use {sizes}."
    if part := why_indivisible(model, tensor, features):
        return f"the {part} of {model.name} cannot be divided among {tensor} GPUs. Use {sizes}."
    return None


def _why_no_stages(
    model: Model, machine: Machine, nodes: int, engine: MemoryModel, launch: EngineArgs
) -> str:
    tensor, pipeline = launch.tensor_parallel or 1, launch.pipeline_parallel or 1
    if not engine.splits_layers:
        return f"pipeline stages are not planned for {engine.label}. Leave this unset, or use vLLM."
    if pipeline > (most := min(model.layers, MAX_STAGES)):
        return f"{model.name} can be cut into at most {most} stages, not {pipeline}."
    return (
        f"{pipeline} stages x {tensor} GPUs = {pipeline * tensor} GPUs, which do not spread evenly over "
        f"{nodes if engine.spans_nodes else 1} x {machine.label}. Add nodes, or leave this unset."
    )
