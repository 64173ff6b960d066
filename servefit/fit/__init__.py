"""Whether a model fits a machine, and how to start it there."""

from servefit.fit.check import check_fit
from servefit.fit.engines import ENGINES, VLLM_VERSION
from servefit.fit.host import PodRequests, size_server
from servefit.fit.launch import EngineArgs
from servefit.fit.result import FitResult

__all__ = [
    "ENGINES",
    "VLLM_VERSION",
    "EngineArgs",
    "FitResult",
    "PodRequests",
    "check_fit",
    "size_server",
]
