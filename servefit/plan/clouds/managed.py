"""What the plans of GKE and AKS have in common."""

from dataclasses import dataclass

from servefit.plan.clouds.cloud import Cloud
from servefit.plan.clouds.costs import Need
from servefit.plan.clouds.labels import STACK_TAG as STACK_TAG
from servefit.plan.clouds.pools import Pools
from servefit.plan.clouds.storage import Folder
from servefit.plan.model.user_template import sound_pod_spec
from servefit.plan.patches.patch import patches_for
from servefit.plan.server.weights import Access
from servefit.problems import Diagnostics
from servefit.spec.load_test import LoadTest
from servefit.spec.stack import Spec


@dataclass(frozen=True, kw_only=True)
class Managed(Cloud):
    name: str  # of what the stack creates, such as its cluster
    region: str
    labels: dict[str, str]  # for the cloud's resources, by which a bill can be split
    enforces_policies: bool  # the cluster that the stack creates is given a network plugin that does
    pools: Pools
    quota: tuple[Need, ...]
    load_account: str  # the Kubernetes service account that writes the results
    builds_image: bool
    own_results: Folder | None  # the user's
    own_prompts: Folder | None

    def granted_folders(self, weights: Access | None) -> dict[str, Folder]:
        """The places in the user's buckets that pods are let into, by the key that names each."""
        tests = {"loadTest.outputBucket": self.own_results, "loadTest.prompts.file": self.own_prompts}
        return {key: each for key, each in tests.items() if each} | (weights.folders if weights else {})


def builds_image(test: LoadTest | None) -> bool:
    return bool(test and not test.image)


def images_without_login(spec: Spec) -> list[str]:
    """The user's images that no pull secret is named for, so that the nodes must be allowed to pull them."""
    inference, test = spec.inference, spec.load_test
    preset, pod = inference.preset, sound_pod_spec(inference.template)
    images = [test.image] if test and not test.image_pull_secrets else []
    if not (
        inference.image_pull_secrets or (preset and preset.image_pull_secrets) or pod.get("imagePullSecrets")
    ):
        containers = [*(pod.get("initContainers") or []), *(pod.get("containers") or [])]
        images += [
            inference.image,
            preset.image if preset else None,
            *(each.get("image") for each in containers),
        ]
    patches = (each for each in patches_for(spec.pods, "server", "loadTest") if not each.names_pull_secrets)
    images += [each.get("image") for patch in patches for each in patch.containers]
    return [image for image in images if isinstance(image, str)]


def refuse_contradictions(spec: Spec, diagnostics: Diagnostics) -> None:
    """Keys that need an existing cluster, or have no effect on one."""
    cluster, resource, refuse = spec.cluster, spec.resource, diagnostics.error
    if cluster.existing:
        given = {"network": cluster.network, "subnet": cluster.subnet, "privateNodes": cluster.private_nodes}
        for key in (key for key, value in given.items() if value is not None):
            refuse(f"cluster.{key}", "would have no effect: `cluster.existing` has its network. Remove it.")
        if cluster.cpu_instance_type and not spec.load_test:
            refuse("cluster.cpuInstanceType", "would have no effect: no CPU pool is created. Remove it.")
    elif resource.existing_pool:
        refuse("resource.existingPool", "this needs an existing cluster. Name it in `cluster.existing`.")
    elif cluster.namespace not in (None, "default"):
        refuse(
            "cluster.namespace",
            "the namespace cannot exist yet in a new cluster. Remove this, or name your cluster in `cluster.existing`.",
        )
    if resource.existing_pool:
        shape = {"zones": resource.zones, "diskSize": resource.disk_size, "reservation": resource.reservation}
        for key in (key for key, value in shape.items() if value):
            refuse(f"resource.{key}", "would have no effect: `existingPool` is used as it is. Remove it.")
    elif resource.reservation and resource.instance_type.lower() == "auto":
        refuse("resource.instanceType", "`auto` cannot choose for a reservation. Name its machine type.")
