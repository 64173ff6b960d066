"""Whether a model fits a machine, and how to start it there."""

from servefit.fit.check import check_fit
from servefit.fit.engines import ENGINES, VLLM_VERSION
from servefit.fit.host import Requests, size_server
from servefit.fit.launch import Launch
from servefit.fit.verdict import Verdict

__all__ = [
    "ENGINES",
    "VLLM_VERSION",
    "Launch",
    "Requests",
    "Verdict",
    "check_fit",
    "size_server",
]
