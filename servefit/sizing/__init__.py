"""Which machine, which layout, how many, and at what price. Nothing else in the project answers that."""

from servefit.sizing.candidate import Candidate
from servefit.sizing.choose import MachineRanking, Rejected, choose
from servefit.sizing.fleet import Fleet
from servefit.sizing.request import SizingRequest, machines_for, request_for
from servefit.sizing.suggest import Suggestion, cheaper_quantized, suggest

__all__ = [
    "Candidate",
    "Fleet",
    "MachineRanking",
    "Rejected",
    "SizingRequest",
    "Suggestion",
    "cheaper_quantized",
    "choose",
    "machines_for",
    "request_for",
    "suggest",
]
