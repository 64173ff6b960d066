"""The server's volumes: shared memory, the download cache, and the user's claims, directories and files."""

import base64
import math
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from servefit.engines import adapters
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context, Stack
from servefit.plan.manifests import Manifest, manifest
from servefit.plan.model.weights import COPIED_WEIGHTS, Copy
from servefit.plan.server import weights
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference

CACHE = "/cache"
SHM_VOLUME = "servefit-shm"
ADAPTERS_VOLUME = "servefit-adapters"
COPIER_RESOURCES = {"cpu": "100m", "memory": "128Mi"}
CONFIG_FOLDER = PurePosixPath("/etc/servefit")
MAX_CONFIG_MAP_BYTES = 700 * 1024  # Kubernetes takes 1 MiB, after base64
UNLISTED_SHM_MIB_PER_GPU = 1024


@dataclass
class Volumes:
    volumes: list[Manifest] = field(default_factory=list)
    mounts: list[Manifest] = field(default_factory=list)
    config_maps: list[Manifest] = field(default_factory=list)
    init_containers: list[Manifest] = field(default_factory=list)

    def add(self, name: str, source: Manifest, path: str, **mount: object) -> None:
        if all(volume["name"] != name for volume in self.volumes):
            self.volumes.append({"name": name, **source})
        self.mounts.append({"name": name, "mountPath": path, **mount})


def plan_volumes(
    context: Context, copy: Copy | None, compute: Compute, name: str, taken: set[str]
) -> Volumes:
    """`taken` holds the paths that a template mounts itself."""
    inference, found = context.spec.inference, Volumes()
    for claim in inference.data:
        volume = f"servefit-claim-{[each.claim for each in inference.data].index(claim.claim)}"
        found.add(volume, {"persistentVolumeClaim": {"claimName": claim.claim}}, claim.path)
    for index, folder in enumerate(inference.data_dirs):
        source = {"hostPath": {"path": folder.host, "type": "Directory"}}
        found.add(f"servefit-host-{index}", source, folder.path or folder.host)
    if contents := _mount_files(inference, context.stack, context.diagnostics, name, found):
        metadata = {"name": f"{name}-files", "namespace": context.namespace}
        found.config_maps.append(manifest("v1", "ConfigMap", metadata, binaryData=contents))

    _copy_adapters(inference, found)
    if copy:
        found.add(weights.VOLUME, {"emptyDir": {}}, COPIED_WEIGHTS)
        found.init_containers.append(weights.copier(context, copy))

    paths = [*taken, *(mount["mountPath"] for mount in found.mounts)]
    for path in sorted({path for path in paths if paths.count(path) > 1}):
        context.diagnostics.error(
            "inference",
            f"two volumes or files are mounted at {path}. Move one of them.",
            code="mount-conflict",
        )
    if "/dev/shm" not in paths:
        mib = (
            compute.requests.shm_mib if compute.requests else UNLISTED_SHM_MIB_PER_GPU * max(1, compute.gpus)
        )
        if not compute.requests:
            features = compute.launch.features
            mib += math.ceil(1024 * features.cache_offload_gib * features.data_parallel)
        found.add(SHM_VOLUME, {"emptyDir": {"medium": "Memory", "sizeLimit": f"{mib}Mi"}}, "/dev/shm")
    if CACHE not in paths and not inference.template:
        found.add("servefit-cache", {"emptyDir": {}}, CACHE)
    return found


def _copy_adapters(inference: Inference, found: Volumes) -> None:
    """An init container copies each adapter out of its image."""
    for index, adapter in enumerate(inference.adapters):
        if not adapter.image:
            continue
        if not found.init_containers:
            found.add(ADAPTERS_VOLUME, {"emptyDir": {}}, adapters.FOLDER)
        copier = {
            "name": f"adapter-{index}",
            "image": adapter.image,
            "command": ["cp", "-RL", "/data/.", f"{adapters.FOLDER}/{adapter.name}"],
            "volumeMounts": [{"name": ADAPTERS_VOLUME, "mountPath": adapters.FOLDER}],
            "resources": {"requests": dict(COPIER_RESOURCES), "limits": dict(COPIER_RESOURCES)},
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        found.init_containers.append(copier)


def _mount_files(
    inference: Inference, stack: Stack, diagnostics: Diagnostics, name: str, found: Volumes
) -> dict[str, str]:
    contents: dict[str, str] = {}
    room = MAX_CONFIG_MAP_BYTES
    for index, entry in enumerate(inference.config_files):
        place, file = f"inference.configFiles[{index}]", stack.path(entry.file)
        try:
            with file.open("rb") as stream:
                content = stream.read(room + 1)
        except OSError as error:
            diagnostics.error(
                place, f"cannot read {file}: {error.strerror}. Give a file's path.", code="unreadable-file"
            )
            continue
        if (room := room - len(content)) < 0:
            limit = f"{MAX_CONFIG_MAP_BYTES // 1024} KiB"
            diagnostics.error(
                place,
                f"config files may take {limit} in all. Mount larger ones with `data`.",
                code="too-large",
            )
            return {}
        contents[f"file-{index}"] = base64.b64encode(content).decode()
        # By subPath, so that the rest of the file's directory stays as the image has it.
        path = entry.path or str(CONFIG_FOLDER / file.name)
        source = {"configMap": {"name": f"{name}-files"}}
        found.add("servefit-files", source, path, subPath=f"file-{index}", readOnly=True)
    return contents
