"""Gives `vllm serve` commands to the real vLLM on a stand-in GPU. `tests.fit.record_starts` runs this.

Usage: ~/.cache/servefit/vllm/bin/python scripts/cpu-vllm/ask_vllm.py QUESTIONS.json ANSWERS.json

The questions are {"gpu": ..., "cases": [{"words": [FOLDER, FLAG...], "build": bool}]}. Every case goes through
vLLM's parser and config builder. With "build", vLLM also builds the model, which is when it picks its kernels.
"""

import json
import sys
import tempfile
from pathlib import Path

import stand_in_gpu
import torch


def make_parser():
    from vllm.entrypoints.cli.serve import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    return make_arg_parser(FlexibleArgumentParser())


def build_config(parser, words):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    parsed = parser.parse_args([*words, "--skip-tokenizer-init"])
    parsed.model = parsed.model_tag
    return AsyncEngineArgs.from_cli_args(parsed).create_engine_config(UsageContext.OPENAI_API_SERVER)


def attention_backends(config, folder):
    """Builds the model for one GPU, and returns the names of the backends that its attention layers got."""
    from vllm import distributed
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.platforms import current_platform
    from vllm.utils.torch_utils import set_default_torch_dtype
    from vllm.v1.worker.workspace import init_workspace_manager

    with set_current_vllm_config(config), stand_in_gpu.OnMetaDevice():
        if not torch.distributed.is_initialized():
            distributed.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
            init_workspace_manager(torch.device("meta"))
        distributed.destroy_model_parallel()  # only a model with experts gets a group for them
        distributed.initialize_model_parallel(backend="gloo")
        with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"):
            initialize_model(config)
        layers = config.compilation_config.static_forward_context.values()
        backends = {each.get_attn_backend() for each in layers if hasattr(each, "get_attn_backend")}
        # Some families name their backend, and nothing asks it about the GPU until its kernel fails.
        capability = current_platform.get_device_capability()
        if names := sorted(
            each.get_name() for each in backends if not each.supports_compute_capability(capability)
        ):
            raise ValueError(f"supports_compute_capability is false for {names[0]}")
    return sorted({backend.get_name() for backend in backends})


def answer(parser, case, folder):
    try:
        config = build_config(parser, case["words"])
        backends = attention_backends(config, folder) if case["build"] else []
    except Exception as error:
        return {"error": f"{type(error).__name__}: {' '.join(str(error).split())}"}
    return {
        "backends": backends,
        "max_model_len": config.model_config.max_model_len,
        "dtype": str(config.model_config.dtype).removeprefix("torch."),
        "kv_cache_dtype": config.cache_config.cache_dtype,
        "max_num_seqs": config.scheduler_config.max_num_seqs,
        "max_num_batched_tokens": config.scheduler_config.max_num_batched_tokens,
    }


def main(questions_file, answers_file):
    questions = json.loads(Path(questions_file).read_bytes())
    stand_in_gpu.install(**questions["gpu"])
    from vllm import __version__

    parser = make_parser()
    with tempfile.TemporaryDirectory() as folder:
        answers = [answer(parser, case, folder) for case in questions["cases"]]
    Path(answers_file).write_text(json.dumps({"version": __version__, "answers": answers}))


if __name__ == "__main__":
    main(*sys.argv[1:])
