"""Which machine, which layout, how many, and at what price. Nothing else in the project answers that."""

from servefit.sizing.fleet import Fleet

__all__ = ["Fleet"]
