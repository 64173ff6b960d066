"""A plan's Kubernetes objects as they are deployed, with their labels, patches and network policies."""

from collections.abc import Iterable

from servefit.plan.manifests import Manifest, manifest
from servefit.plan.patches.workloads import labelled
from servefit.plan.plan import Plan
from servefit.plan.roles import Role
from servefit.plan.rules.apply import finished
from servefit.plan.secrets import HIDDEN, PodSecrets, hidden


def namespace_objects(plan: Plan) -> list[Manifest]:
    """Returns the stack's Namespace, or nothing if the user has named one."""
    if plan.spec.cluster.namespace or not (plan.server.objects or plan.job):
        return []
    return _labelled(plan, [manifest("v1", "Namespace", {"name": plan.namespace})])


def secret_objects(plan: Plan, secrets: PodSecrets | None) -> list[Manifest]:
    """Returns the Secret without its contents, or nothing if it has no keys."""
    if not secrets or not secrets.keys:
        return []
    return _labelled(plan, [manifest("v1", "Secret", {"name": secrets.name, "namespace": plan.namespace})])


def account_objects(plan: Plan) -> list[Manifest]:
    if not (plan.job and plan.job.creates_account):
        return []
    metadata = {"name": plan.job.variables["service_account"], "namespace": plan.namespace}
    return _labelled(plan, [manifest("v1", "ServiceAccount", metadata)])


def load_objects(plan: Plan) -> list[Manifest]:
    return _job_objects(plan, "loadTest")


def keep_for_objects(plan: Plan) -> list[Manifest]:
    return _job_objects(plan, "keepFor")


def all_objects(plan: Plan) -> list[Manifest]:
    """Returns the objects for review, with secrets hidden. Those of the add-ons' Helm charts are left out."""
    plugin = plan.cloud.device_plugin if plan.cloud else None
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


def _job_objects(plan: Plan, role: Role) -> list[Manifest]:
    if not (job := plan.job):
        return []
    return list(finished(plan.spec, plan.namespace, {role: job.name}, role, job.objects(role)))
