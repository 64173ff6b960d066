"""The errors and warnings for vLLM's features, given a model and a layout."""

from collections.abc import Iterator

from servefit.catalog import Model
from servefit.fit.features import ANY_LENGTH, PATH, Features, Speculation
from servefit.fit.launch import ResolvedArgs
from servefit.fit.weights import quantizes_on_load
from servefit.problems import Problem

# The common model types whose class in vLLM lacks SupportsLoRA.
WITHOUT_LORA = (
    *("bloom", "falcon", "gpt2", "kimi_k25", "kimi_k3", "kimi_linear"),
    *("mimo_v2_flash", "minimax_m3_vl", "step3p5"),
)
# The model types that pass EAGLE-3's hidden states from one pipeline stage to the next.
EAGLE3_OVER_STAGES = (
    *("llama", "mistral", "qwen3", "qwen3_vl", "qwen3_vl_moe", "gpt_oss", "gemma4", "gemma4_text"),
    *("deepseek_v4", "kimi_k3", "minimax_m3_vl"),
)


def model_errors(model: Model, features: Features) -> Iterator[Problem]:
    """Yields the errors that hold on every machine. `model` is the one that the engine loads."""
    if features.expert_parallel and not model.experts:
        message = (
            f"--enable-expert-parallel needs a model with experts, and {model.name} has none. Remove it."
        )
        yield Problem(PATH, message, code="no-experts")
    if features.lora and model.model_type in WITHOUT_LORA:
        message = (
            f"vLLM has no LoRA for {model.model_type} models. Merge the adapter into the model's weights."
        )
        yield Problem(PATH, message, code="no-lora")
    if features.runner == "generate" and model.pooling:
        yield Problem(PATH, f"{model.name} generates no text. Remove --runner.", code="generates-no-text")
    if features.speculation:
        yield from _speculation_errors(model, features.speculation)


def _speculation_errors(model: Model, speculation: Speculation) -> Iterator[Problem]:
    draft, tokens, layers = speculation.draft, speculation.tokens, model.draft_layers
    if model.pooling:
        message = f"{model.name} generates no text, so it cannot speculate. Remove --speculative-config."
        yield Problem(PATH, message, code="generates-no-text")
    elif draft and speculation.is_standalone and draft.vocab != model.vocab:
        message = (
            f"the draft {draft.name} has a vocabulary of {draft.vocab:,}, and {model.name} one of "
            f"{model.vocab:,}. Choose a draft with the same vocabulary."
        )
        yield Problem(PATH, message, code="draft-mismatch")
    elif draft and speculation.method.startswith("eagle") and _width_read_by(draft) != model.hidden:
        message = f"{draft.name} was not trained for {model.name}: their hidden sizes differ. Choose another."
        yield Problem(PATH, message, code="draft-mismatch")
    elif speculation.method == "mtp" and not draft and not layers:
        message = f"the checkpoint of {model.name} has no MTP layers. Use a draft model, EAGLE or ngram."
        yield Problem(PATH, message, code="no-draft-layers")
    elif speculation.method == "mtp" and not draft and tokens > layers and tokens % layers:
        message = f"num_speculative_tokens must be at most {layers} for {model.name}, or a multiple of that."
        yield Problem(PATH, message, code="draft-tokens")


def _width_read_by(head: Model) -> object:
    """Returns the width of the hidden states that a head reads. An EAGLE-3 head may itself be narrower."""
    return head.checkpoint.config.get("target_hidden_size") or head.hidden


def layout_errors(args: ResolvedArgs) -> Iterator[Problem]:
    model, lora, speculation = args.model, args.features.lora, args.features.speculation
    if lora and lora.fully_sharded and min(lora.rank, lora.expert_rank) % args.tensor:
        message = f"--fully-sharded-loras cannot divide the rank among {args.tensor} GPUs. Remove it."
        yield Problem(PATH, message, misfit=True, code="indivisible")
    if not speculation:
        return
    if speculation.draft or speculation.method == "mtp":
        yield from _draft_errors(args, speculation)
    if speculation.method == "eagle3" and args.pipeline > 1 and model.model_type not in EAGLE3_OVER_STAGES:
        message = (
            f"vLLM cannot run eagle3 for {model.name} over pipeline stages. Use a machine with more memory."
        )
        yield Problem(PATH, message, misfit=True, code="speculation-over-stages")
    if args.batched_tokens < (least := (speculation.tokens + 1) * (args.sequences if lora else 1)):
        message = (
            f"with this speculation, a step must hold {least:,} tokens. Raise this, or lower maxNumSeqs."
        )
        yield Problem("inference.maxNumBatchedTokens", message, code="step-too-small")


def _draft_errors(args: ResolvedArgs, speculation: Speculation) -> Iterator[Problem]:
    if speculation.draft_tensor not in (None, 1, args.tensor):
        message = (
            "`draft_tensor_parallel_size` must be 1 or the model's tensor parallel size, which is "
            f"{args.tensor} here. Remove it from --speculative-config."
        )
        yield Problem(PATH, message, misfit=True, code="draft-layout")
    if speculation.draft_length > args.length:
        message = (
            f"`max_model_len` of --speculative-config may be at most the server's context, which is "
            f"{args.length:,} tokens here. Lower it, or remove it."
        )
        yield Problem(PATH, message, misfit=True, code="draft-context")


def feature_warnings(args: ResolvedArgs, positions: int) -> Iterator[Problem]:
    """Yields what may go wrong with the features. `positions` is how far the model's rotary tables reach."""
    features, model = args.features, args.model
    if features.any_length and args.length > positions:
        message = (
            f"{ANY_LENGTH} lets the server start, but past {positions:,} tokens it may crash or answer "
            "nonsense. Extend the model's positions with --hf-overrides."
        )
        yield Problem("inference.maxModelLen", message, code="context-past-positions")
    if (
        args.length > model.max_context
        and args.asked.engine == "vllm"
        and not (model.open_context or model.pooling)
    ):
        message = (
            "to extend the context with YaRN, give --hf-overrides both `rope_parameters` and a larger "
            "`max_position_embeddings`. Current vLLM ignores the factor when it sets the limit, and has no "
            "--rope-scaling."
        )
        yield Problem(PATH, message, code="how-to-extend-context")
    if features.speculation and args.pipeline > 1:
        message = "speculation over pipeline stages needs a recent vLLM, and may fail on older ones."
        yield Problem(PATH, message, code="speculation-over-stages")
    if features.offload_gib and quantizes_on_load(args):
        message = "weights that are quantized on loading stay on the GPU, despite --cpu-offload-gb."
        yield Problem(PATH, message, code="nothing-offloaded")
    elif features.offload_gib and not args.engine.runs_on_cpu:
        message = "offloaded weights are read from RAM at every step, which is many times slower."
        yield Problem(PATH, message, code="offloading-is-slow")
