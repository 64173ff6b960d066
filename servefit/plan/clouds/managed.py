"""Its importers are moving to cloud.py."""

from servefit.plan.clouds.cloud import STACK_TAG
from servefit.plan.clouds.cloud import Cloud as Managed

__all__ = ["STACK_TAG", "Managed"]
