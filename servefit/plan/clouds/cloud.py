"""What the plans of all clouds have in common."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from servefit.load.config.places import is_bucket
from servefit.plan.clouds.costs import plan_costs
from servefit.plan.clouds.pools import Pools, recalled
from servefit.plan.clouds.preflight import QuotaNeed, summed
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.manifests import Manifest, Placement, placeholder
from servefit.plan.model.user_template import sound_pod_spec
from servefit.plan.patches.patch import patches_for
from servefit.plan.server.weights import BucketAccess
from servefit.problems import Diagnostics
from servefit.spec.buckets import Folder
from servefit.spec.clouds import CLOUD_OF, CloudFacts
from servefit.spec.load_test import LoadTest
from servefit.spec.stack import Spec

STACK_TAG = "servefit-stack"
KEPT_FREE = 10  # of a resource's labels, for those that servefit and the cloud add


@dataclass(frozen=True, kw_only=True)
class Cloud:
    server: Placement  # with the pool's labels and taints
    load: Placement
    results_url: str  # where the load test writes; may hold placeholders
    max_usd_hour: float | None  # what a limit counts, with every pool at its largest; None if unknown
    notes: tuple[str, ...]  # such as the price and the quota needed
    billing: str  # what keeps billing, and what ends it
    remembered: dict[str, Any]  # comes back as `Deployed.cloud`
    device_plugin: Manifest | None = None  # where the cloud brings none
    name: str  # of what the stack creates, such as its cluster
    region: str
    labels: dict[str, str]  # for the cloud's resources, by which a bill can be split
    enforces_policies: bool  # the cluster that the stack creates is given a network plugin that does
    pools: Pools
    quota: tuple[QuotaNeed, ...]
    load_account: str  # the Kubernetes service account that writes the results
    builds_image: bool
    own_results: Folder | None  # the user's
    own_prompts: Folder | None

    def granted_folders(self, weights: BucketAccess | None) -> dict[str, Folder]:
        """The places in the user's buckets that pods are let into, by the key that names each."""
        tests = {"loadTest.outputBucket": self.own_results, "loadTest.prompts.file": self.own_prompts}
        return {key: each for key, each in tests.items() if each} | (weights.folders if weights else {})


def plan_shared(
    context: Context,
    compute: Compute | None,
    region: str,
    pools: Pools,
    needs: Iterable[QuotaNeed],
    nat_usd_hour: float = 0.0,
) -> Cloud:
    """Plan what is decided alike on every cloud, once its pools are known."""
    spec, name, diagnostics = context.spec, context.stack.resource_name, context.diagnostics
    facts, test, quota = CLOUD_OF[spec.cluster.provider], spec.load_test, summed(needs)
    costs, enforces = plan_costs(spec, compute, pools, nat_usd_hour), _enforces_policies(context)
    needed = ", ".join(f"{need.amount} {need.metric}" for need in quota)
    return Cloud(
        server=pools.server,
        load=pools.load.placement if pools.load else Placement(),
        results_url=placeholder("results_url"),
        max_usd_hour=costs.max_usd_hour,
        notes=(*costs.notes, f"Quota needed: {needed}.") if quota else costs.notes,
        billing=costs.billing,
        remembered=pools.remembered | ({"network": {"enforces_policies": True}} if enforces else {}),
        name=name,
        region=region,
        labels=cloud_labels(spec.labels, name, facts, diagnostics),
        enforces_policies=enforces,
        pools=pools,
        quota=quota,
        load_account=context.load_account,
        builds_image=bool(test and not test.image),
        own_results=_folder(context, "loadTest.outputBucket", test.output_bucket if test else None),
        own_prompts=_folder(context, "loadTest.prompts.file", _prompts_in_bucket(test, facts)),
    )


def cloud_labels(
    own: Mapping[str, str], stack_name: str, facts: CloudFacts, diagnostics: Diagnostics
) -> dict[str, str]:
    """Check the user's labels, and add the one by which servefit finds the stack's resources."""
    rules = facts.labels
    if len(own) > (most := rules.most - KEPT_FREE):
        diagnostics.error(
            "labels",
            f"has {len(own)} labels, and on {facts.title} the limit is {most}. Remove some.",
            code="too-many-labels",
        )
    seen: dict[str, str] = {}
    for key, value in own.items():
        if re.fullmatch(f"servefit-.*|{rules.reserved}", key, re.IGNORECASE):
            diagnostics.error(
                "labels",
                f"{key} is reserved by servefit or {facts.title}. Use another key.",
                code="reserved-label",
            )
        elif not re.fullmatch(rules.key, key) or not re.fullmatch(rules.value, value):
            diagnostics.error(
                "labels",
                f"{key}={value} cannot go on resources of {facts.title}, which allows {rules.described}. Change "
                "it, or put it on the pods alone, in `metadata.labels` of a patch under `pods`.",
                code="bad-label",
            )
        elif (other := seen.setdefault(key.lower(), key)) != key:
            diagnostics.error(
                "labels",
                f"{facts.title} reads {other} and {key} as the same key. Keep one.",
                code="bad-label",
            )
    return {**own, STACK_TAG: stack_name}


def _prompts_in_bucket(test: LoadTest | None, facts: CloudFacts) -> str | None:
    """Return the URL of the prompts, unless they lie on a disk or on the web and so need no grant."""
    url = test.prompts.file if test else None
    if not url or not is_bucket(url):
        return None
    on_web = url.startswith(("http://", "https://")) and ("?" in url or not facts.bucket_urls.parse(url))
    return None if on_web else url


def _folder(context: Context, key: str, url: str | None) -> Folder | None:
    provider = context.spec.cluster.provider
    rules = CLOUD_OF[provider].bucket_urls
    folder = rules.parse(url) if url else None
    if url and not folder:
        context.diagnostics.error(
            key,
            f"on `{provider}`, pods can be let into this cloud's storage only. Write it like "
            f"{rules.example}, with letters, digits and - _ . / in the path.",
            code="bad-bucket",
        )
    return folder


def _enforces_policies(context: Context) -> bool:
    """Decide once, for a new cluster, whether it enforces NetworkPolicies, since a change would replace it."""
    cluster, before = context.spec.cluster, context.stack.deployed
    if cluster.existing:
        return False
    if not recalled(cluster, before, "system", "name"):
        return cluster.network_policy
    enforces = bool(recalled(cluster, before, "network", "enforces_policies"))
    if cluster.network_policy and not enforces:
        context.diagnostics.error(
            "cluster.networkPolicy",
            "this stack's cluster was created without it, and would ignore the policies. Destroy the stack "
            "first, or remove this.",
            code="policies-not-enforced",
        )
    return enforces


def images_without_login(spec: Spec) -> list[str]:
    """Return the user's images that no pull secret is named for. The nodes must be allowed to pull those."""
    inference, test = spec.inference, spec.load_test
    preset, pod = inference.preset, sound_pod_spec(inference.template)
    images = [test.image] if test and not test.image_pull_secrets else []
    if not (
        inference.image_pull_secrets or (preset and preset.image_pull_secrets) or pod.get("imagePullSecrets")
    ):
        containers = [*(pod.get("initContainers") or []), *(pod.get("containers") or [])]
        images += [inference.own_image, *(each.get("image") for each in containers)]
    patches = (each for each in patches_for(spec.pods, "server", "loadTest") if not each.names_pull_secrets)
    images += [each.get("image") for patch in patches for each in patch.containers]
    return [image for image in images if isinstance(image, str)]


def check_contradictions(spec: Spec, diagnostics: Diagnostics) -> None:
    """Reports the keys that need an existing cluster, or a named machine."""
    cluster, resource = spec.cluster, spec.resource
    if resource.existing_pool and not cluster.existing:
        message = "this needs an existing cluster. Name it in `cluster.existing`."
        diagnostics.error("resource.existingPool", message, code="needs-existing-cluster")
    elif cluster.namespace not in (None, "default") and not cluster.existing:
        message = (
            "it cannot exist yet in a new cluster. Remove this, or name your cluster in `cluster.existing`."
        )
        diagnostics.error("cluster.namespace", message, code="needs-existing-cluster")
    if resource.reservation and resource.is_auto and not resource.existing_pool:
        message = "`auto` cannot choose for a reservation. Name its machine type."
        diagnostics.error("resource.instanceType", message, code="key-conflict")
