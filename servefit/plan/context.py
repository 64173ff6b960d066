"""What planning starts from. Only a step that coordinates others takes the whole Context."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from servefit.catalog import Catalog
from servefit.plan.computer import Computer
from servefit.plan.deployed import Deployed
from servefit.plan.names import DIGEST_LENGTH, unique_name
from servefit.problems import Diagnostics, InputError
from servefit.spec.stack import Spec

# Leaves room in a 63-character name for a suffix, a Job's index and a pod's hash.
NAME_LIMIT = 28
# KServe makes one DNS label of `<name>-predictor-<namespace>`, even for a private service.
KSERVE_NAME_AND_NAMESPACE = 63 - len("-predictor-")
DEFAULT_INSTANCE = "servefit"


@dataclass(frozen=True)
class Stack:
    """The Pulumi stack that a spec is planned for."""

    name: str
    project: str = "servefit"
    instance: str = DEFAULT_INSTANCE  # tells apart several plans in one Pulumi program
    root: Path = field(default_factory=Path.cwd)  # the project's folder, where relative paths start
    provider_config: Mapping[str, str] = field(default_factory=dict)  # such as gcp:project
    deployed: Deployed | None = None
    # The state's pools by name: false for one that the cloud reports as gone, or as failed and empty.
    pool_health: Mapping[str, bool] = field(default_factory=dict)
    varied: tuple[str, ...] = ()  # the config keys that `servefit run` has set for this update
    deploying: bool = True  # false for `servefit check`, which needs no secrets and no tools
    server_labels: Mapping[str, str] | None = None  # of a server that another component has deployed
    # Under Pulumi's mocks, gives the folder that is read in place of a bucket. It raises ModelError.
    bucket_stand_in: Callable[[str], str] | None = None

    @property
    def resource_name(self) -> str:
        """The name that the stack's Kubernetes objects start with."""
        return unique_name(self.name, [self.project, self.name, self.instance], NAME_LIMIT)

    @property
    def has_lost_its_gpus(self) -> bool:
        gpu_pools = [is_healthy for name, is_healthy in self.pool_health.items() if name.startswith("gpu")]
        return bool(gpu_pools) and not any(gpu_pools)

    @property
    def results_folder(self) -> Path:
        return self.root / "results" / self._folder_name

    @property
    def work_folder(self) -> Path:
        """The folder for the pid files and logs of local processes."""
        return self.root / ".servefit" / self._folder_name

    @property
    def _folder_name(self) -> str:
        return self.name if self.instance == DEFAULT_INSTANCE else f"{self.name}-{self.instance}"

    def path(self, written: str) -> Path:
        """Returns a path of the config, taken from the project's folder. Raises if it cannot be looked up."""
        path = self.root / os.path.expanduser(written)  # noqa: PTH111 - Path's raises for an unknown ~user
        try:
            path.exists()
        except OSError as error:
            raise InputError.at(
                written[:200], f"cannot be read: {error.strerror}. Check the path.", code="unreadable-file"
            ) from None
        return path


@dataclass(frozen=True)
class Context:
    spec: Spec
    stack: Stack
    catalog: Catalog
    diagnostics: Diagnostics
    computer: Computer | None = None  # where the server is a local process

    @property
    def namespace(self) -> str:
        return self.spec.cluster.namespace or self.stack.resource_name

    @property
    def server_name(self) -> str:
        inference, stack = self.spec.inference, self.stack
        if inference.name or not inference.kserve:
            return inference.name or stack.resource_name
        room = min(NAME_LIMIT, max(DIGEST_LENGTH + 2, KSERVE_NAME_AND_NAMESPACE - len(self.namespace)))
        return unique_name(stack.name, [stack.project, stack.name, stack.instance], room)

    @property
    def load_name(self) -> str:
        return f"{self.stack.resource_name}-load"

    @property
    def load_account(self) -> str:
        return self.spec.cluster.service_account or self.load_name
