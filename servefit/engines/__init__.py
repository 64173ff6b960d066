"""How each engine of load/config/engines.py is started: `llama.cpp` by LLAMA_CPP in llama_cpp.py, and so on."""

from importlib import import_module

from servefit.engines.engine import Engine, Start
from servefit.load.config.engines import ENGINE_TRAITS

_MODULES = {name: name.replace(".", "_").replace("-", "_") for name in ENGINE_TRAITS}
ENGINES: dict[str, Engine] = {
    name: getattr(import_module(f".{module}", __name__), module.upper()) for name, module in _MODULES.items()
}

__all__ = ["ENGINES", "Engine", "Start"]
