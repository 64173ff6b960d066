"""Makes vLLM's CUDA platform believe in a GPU that is not there, so that it can be asked what it would do.

vLLM's Python is unchanged: it builds its config, picks a kernel for each layer and raises its own errors. The
compiled kernels and the packages that need a GPU are mocks, and tensors live on the meta device. So a kernel
that is picked but fails when it runs goes unnoticed.
"""

import importlib.abc
import importlib.machinery
import os
import sys
import warnings
from types import SimpleNamespace
from unittest.mock import MagicMock

os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_OFFLINE="1",
    VLLM_LOGGING_LEVEL="CRITICAL",
    TRANSFORMERS_VERBOSITY="error",
    OMP_NUM_THREADS="1",
)
os.environ.pop("CUDA_VISIBLE_DEVICES", None)
warnings.simplefilter("ignore", FutureWarning)
sys.dont_write_bytecode = False  # compiling vLLM takes minutes

import torch  # noqa: E402 - it reads the environment

GPUS_PER_NODE = 8
# What vLLM's image has, and cannot be imported here.
MOCKED = (
    *(
        "flashinfer",
        "flashinfer_cubin",
        "cutlass",
        "quack",
        "tilelang",
        "tokenspeed_mla",
        "deep_gemm",
        "nvtx",
    ),
    *(
        "cudnn",
        "torchcodec",
        "vllm.third_party.deep_gemm",
        "vllm.third_party.fmha_sm100",
        "vllm.third_party.tml_fa4",
    ),
    *("vllm._C_stable_libtorch", "vllm._moe_C_stable_libtorch", "vllm._deepselect_C", "vllm._flashkda_C"),
    *("vllm._flashmla_C", "vllm._flashmla_extension_C", "vllm.vllm_flash_attn.cute"),
    *("vllm.vllm_flash_attn._vllm_fa2_C", "vllm.vllm_flash_attn._vllm_fa3_C"),
)


class MockedPackages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, *_):
        if any(f"{name}.".startswith(f"{package}.") for package in MOCKED):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(__name__=spec.name, __path__=[], __spec__=spec, __version__="99.0.0")

    def exec_module(self, module):
        pass


class OnMetaDevice(torch.overrides.TorchFunctionMode):
    """Sends every tensor that is meant for the GPU to the meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def moved(value):
            on_gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
            return "meta" if on_gpu else value

        if function is torch.device:
            return function(*args, **kwargs or {})
        if function is torch.Tensor.cuda:
            return args[0].to("meta")
        kwargs = {key: moved(value) for key, value in (kwargs or {}).items() if key != "pin_memory"}
        if isinstance(kwargs.get("device"), int):
            kwargs["device"] = "meta"
        return function(*map(moved, args), **kwargs)


def _mock_compiled_operators():
    """Four operators answer questions. Their answers are those of vLLM's csrc, built with CUDA 13."""
    compiled = MagicMock()
    compiled.cutlass_scaled_mm_supports_fp8 = lambda sm: sm >= 89
    compiled.cutlass_scaled_mm_supports_block_fp8 = lambda sm: sm >= 90
    compiled.cutlass_scaled_mm_supports_fp4 = lambda sm: sm >= 100
    compiled.cutlass_group_gemm_supported = lambda sm: 90 <= sm < 110
    for namespace in ("_C", "_moe_C", "_C_cache_ops", "_C_cuda_utils"):
        setattr(torch.ops, namespace, compiled)
    torch.library.register_fake = lambda *_, **__: lambda function: function


def _answer_for_flashinfer():
    """vLLM asks the mocked FlashInfer these three things. The two kernels are in its release 0.7.6."""
    import flashinfer.utils
    import vllm.utils.flashinfer as installed

    flashinfer.utils.get_trtllm_gen_multi_ctas_kv_counter_bytes.return_value = 1
    installed.has_flashinfer_sparse_mla_sm120_config = lambda *_: True
    installed.has_flashinfer_msa_per_token_topk = lambda: True


def install(name, capability, memory_mib):
    """Call this once in a process, before vLLM is imported: many of its modules ask at import."""
    major, minor = divmod(round(capability * 10), 10)
    properties = SimpleNamespace(
        name=name,
        major=major,
        minor=minor,
        total_memory=memory_mib * 2**20,
        multi_processor_count=132,
        is_integrated=False,
    )
    sys.meta_path.insert(0, MockedPackages())
    _mock_compiled_operators()
    torch.cuda.get_device_properties = lambda *_, **__: properties
    torch.cuda._device_count_nvml = torch.cuda.device_count = lambda: GPUS_PER_NODE
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
    for module in (torch, torch.cuda):
        module.Stream = module.Event = type("StandIn", (MagicMock,), {})
    torch.cuda.current_stream = torch.cuda.set_stream = torch.accelerator.current_stream = MagicMock()

    import vllm.platforms

    vllm.platforms.resolve_current_platform_cls_qualname = lambda: "vllm.platforms.cuda.NonNvmlCudaPlatform"
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda inspect: inspect()  # a new process would lack the stand-in
    _answer_for_flashinfer()
