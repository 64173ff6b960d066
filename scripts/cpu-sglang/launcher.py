"""`sglang` on a CPU, from SGLang's ordinary wheel. `scripts/get-sglang` installs this file under that name.

It chooses SGLang's plain PyTorch backends, and gives it an empty kernel library. Everything else is SGLang's own: the
parser, the API, the scheduler and the metrics.
"""

import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

DEFAULTS = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",  # leaves a core for the load generator
}
CPU_FLAGS = [
    *("--device", "cpu", "--attention-backend", "torch_native", "--sampling-backend", "pytorch"),
    *("--max-total-tokens", "4096", "--disable-overlap-schedule", "--grammar-backend", "none"),
]


class NoKernels(ModuleType):
    """A module of `sgl_kernel`. Every name can be imported from it, and fails when it is called."""

    def __getattr__(self, name):
        if name.startswith("__") or name == "scalar_type":  # SGLang has a fallback for that one
            raise AttributeError(name)

        def missing(*_, **__):
            raise NotImplementedError(f"{self.__name__}.{name} needs SGLang's kernels")

        return missing


class NoKernelsImporter:
    def find_spec(self, name, *_):
        if name.partition(".")[0] == "sgl_kernel" and name != "sgl_kernel.scalar_type":
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return NoKernels(spec.name)

    def exec_module(self, _module):
        pass


# This also runs in the processes that SGLang spawns, which import this file.
os.environ.update(DEFAULTS | os.environ)
sys.dont_write_bytecode = False  # compiling takes minutes, in each of its processes
sys.meta_path.append(NoKernelsImporter())
if __name__ == "__main__":
    from sglang.cli.main import main

    sys.argv += CPU_FLAGS
    sys.exit(main())
