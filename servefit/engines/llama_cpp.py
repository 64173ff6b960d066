"""llama.cpp's server."""

from collections.abc import Iterator

from servefit.problems import Problem

from .launcher import OWN_KEY, SECRET, UNREACHABLE, UNSIZED, Launcher, Start, as_flag, at_key, flags

VARIABLES = "LLAMA_ARG_"


def is_file(gguf: str) -> bool:
    return gguf.lower().endswith(".gguf")


def _image(start: Start) -> str:
    return f"ghcr.io/ggml-org/llama.cpp:{'server-cuda' if start.gpus else 'server'}-{start.version}"


def _command(start: Start) -> list[str]:
    launch, gguf = start.launch, start.inference.gguf or ""
    slots = launch.max_num_seqs
    options = {
        "--model" if is_file(gguf) else "--hf-repo": gguf,
        "--host": start.host,
        "--port": start.port,
        "--alias": start.served_name,
        "--parallel": slots,
        # The context is shared out among the slots.
        "--ctx-size": launch.max_model_len and launch.max_model_len * (slots or 1),
        "--n-gpu-layers": 999 if start.gpus else 0,
        "--metrics": True,
    }
    if start.pooling:  # an input must fit one step
        step = launch.max_num_batched_tokens
        options |= {"--embeddings": True, "--batch-size": step, "--ubatch-size": step}
    return ["/app/llama-server", *flags(options)]


def _errors(start: Start) -> Iterator[Problem]:
    if not start.inference.gguf:
        yield at_key(
            "gguf",
            "missing-key",
            "llama.cpp serves GGUF files only. Give this model's: a path that ends in .gguf, "
            "or a Hugging Face org/repo[:quant].",
        )


LLAMA_CPP = Launcher(
    version="b12407",
    image=_image,
    command=_command,
    port=8080,
    taken_flags={"--parallel": "max_num_seqs", "-np": "max_num_seqs"},
    roles=OWN_KEY.of(
        *("--model", "-m", "--model-url", "-mu", "--docker-repo", "-dr", "--models-dir", "--models-preset"),
        *("--hf-repo", "-hf", "-hfr", "--hf-file", "-hff", "--host", "--port", "--alias", "-a"),
        *("--ctx-size", "-c"),
    )
    | UNSIZED.of(
        *("--n-gpu-layers", "--gpu-layers", "-ngl", "--cache-type-*", "-ctk", "-ctv", "--swa-full"),
        *("--ubatch-size", "-ub", "--split-mode", "-sm", "--tensor-split", "-ts", "--device", "-dev"),
        *("--override-tensor", "-ot", "--cpu-moe", "-cmoe", "--n-cpu-moe", "-ncmoe"),
        *("--lora", "--lora-scaled"),
        *("--spec-draft-*", "--model-draft", "-md", "--hf-repo-draft", "-hfd", "-hfrd", "--mmproj", "-mm"),
    )
    | UNREACHABLE.of("--ssl-*", "--api-prefix")
    | SECRET.of("--api-key", "--hf-token", "-hft"),
    ignored_options=(
        *("dtype", "kv_cache_dtype", "quantization", "gpu_memory_utilization", "max_num_batched_tokens"),
        *("enforce_eager", "weights_path"),
    ),
    own_key="gguf",
    errors=_errors,
    pooling_tasks=("embed",),
    local_program="llama-server",
    flag_of_variable=lambda name: (
        as_flag(name.removeprefix(VARIABLES)) if name.startswith(VARIABLES) else None
    ),
)
