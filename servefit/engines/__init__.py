"""Each engine's flags and command line: `llama.cpp` has LLAMA_CPP in llama_cpp.py, and so on."""

from importlib import import_module

from servefit.engines.launcher import Launcher, Start
from servefit.load.config.engines import ENGINE_TRAITS

_MODULES = {name: name.replace(".", "_").replace("-", "_") for name in ENGINE_TRAITS}
ENGINES: dict[str, Launcher] = {
    name: getattr(import_module(f".{module}", __name__), module.upper()) for name, module in _MODULES.items()
}

__all__ = ["ENGINES", "Launcher", "Start"]
