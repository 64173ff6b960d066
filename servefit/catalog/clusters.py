"""What a cluster has apart from its GPUs: machines for system pods and Locust."""

from servefit.catalog.hardware import Machine
from servefit.spec.clouds import CLOUD_OF, SELLERS

HOURS_PER_MONTH = 730  # as in both clouds' price calculators


def cpu_machines(cloud: str) -> list[Machine]:
    """Return the machines for system pods and Locust, the default first."""
    facts = CLOUD_OF.get(SELLERS[cloud].provider)
    quotas = facts.cpu_machines if facts else {}
    return [
        Machine(name, cloud, None, 0, 4, 16, quota=quota, is_listed=True) for name, quota in quotas.items()
    ]
