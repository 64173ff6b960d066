"""A plan's Kubernetes objects as they are deployed, with their labels, patches and network policies."""

from collections.abc import Iterable

from servefit.plan.clouds.aks.plan import Aks
from servefit.plan.manifests import Manifest, manifest
from servefit.plan.patches.patch import patches_for
from servefit.plan.patches.workloads import labelled, with_own_labels, with_pods
from servefit.plan.plain_secrets import HIDDEN, hidden
from servefit.plan.plan import Plan
from servefit.plan.rules.apply import with_patches
from servefit.plan.rules.built_in import job_objects, reaper_objects
from servefit.plan.rules.network import LOAD_LABEL, keep_for_policy, load_policy
from servefit.plan.server.secrets import PodSecrets


def namespace_objects(plan: Plan) -> list[Manifest]:
    """None if the user has named a namespace."""
    if plan.spec.cluster.namespace or not (plan.server.objects or plan.job):
        return []
    return _labelled(plan, [manifest("v1", "Namespace", {"name": plan.namespace})])


def secret_objects(plan: Plan, secrets: PodSecrets | None) -> list[Manifest]:
    """Without their contents."""
    if not secrets or not secrets.keys:
        return []
    return _labelled(plan, [manifest("v1", "Secret", {"name": secrets.name, "namespace": plan.namespace})])


def account_objects(plan: Plan) -> list[Manifest]:
    if not (plan.job and plan.job.creates_account):
        return []
    metadata = {"name": plan.job.variables["service_account"], "namespace": plan.namespace}
    return _labelled(plan, [manifest("v1", "ServiceAccount", metadata)])


def load_objects(plan: Plan) -> list[Manifest]:
    if not (job := plan.job):
        return []
    bodies = list(job_objects(job))
    if plan.spec.cluster.network_policy:
        bodies = [
            with_pods(body, lambda pod: with_own_labels(pod, {LOAD_LABEL: job.name})) for body in bodies
        ]
        bodies.append(load_policy(plan.namespace, job.name))
    return _finished(plan, bodies)


def keep_for_objects(plan: Plan) -> list[Manifest]:
    if not (plan.job and plan.job.reaper):
        return []
    policy = [keep_for_policy(plan.namespace, plan.job.name)] if plan.spec.cluster.network_policy else []
    return _finished(plan, [*reaper_objects(plan.job), *policy])


def all_objects(plan: Plan) -> list[Manifest]:
    """For review. The objects of the add-ons' Helm charts are not known here."""
    plugin = plan.cloud.device_plugin if isinstance(plan.cloud, Aks) else None
    secrets = [
        body | {"stringData": dict.fromkeys(each.keys, HIDDEN)}
        for each in filter(None, [plan.server.secrets, plan.job.secrets if plan.job else None])
        for body in secret_objects(plan, each)
    ]
    bodies = [
        *filter(None, [plugin]),
        *(step for step in plan.add_ons.steps if isinstance(step, dict)),
        *namespace_objects(plan),
        *secrets,
        *keep_for_objects(plan),
        *plan.server.objects,
        *account_objects(plan),
        *load_objects(plan),
    ]
    return list(map(hidden, bodies))


def _labelled(plan: Plan, bodies: Iterable[Manifest]) -> list[Manifest]:
    return [labelled(body, plan.spec.labels) for body in bodies]


def _finished(plan: Plan, bodies: Iterable[Manifest]) -> list[Manifest]:
    patches = patches_for(plan.spec.pods, "loadTest")
    return [with_patches(body, patches) for body in _labelled(plan, bodies)]
