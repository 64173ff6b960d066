"""Registers manifests as Kubernetes resources, each by itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pulumi

from servefit.load.config.settings import API_KEY_VARIABLE, HEADERS_VARIABLE, HF_TOKEN_VARIABLE
from servefit.plan import Plan
from servefit.plan.manifests import PLACEHOLDER, Manifest
from servefit.plan.objects import namespace_objects, secret_objects
from servefit.plan.secrets import PodSecrets

from .site import Site

# What pods may need in order to start. Pulumi waits on the other kinds, so these must not come after them.
FIRST_KINDS = (
    *("Namespace", "ConfigMap", "Secret", "ServiceAccount", "NetworkPolicy"),
    *("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
)


class KubernetesObject(pulumi.CustomResource):
    """The same resource as the SDK's typed classes make, which take seconds to import."""

    metadata: pulumi.Output[dict[str, Any]]

    def __init__(self, prefix: str, body: Manifest, opts: pulumi.ResourceOptions) -> None:
        version, kind = body["apiVersion"], body["kind"]
        token = f"kubernetes:{version if '/' in version else f'core/{version}'}:{kind}"
        super().__init__(token, f"{prefix}-{body['metadata']['name']}", body, opts)

    @property
    def uid(self) -> pulumi.Output[str]:
        return self.metadata.apply(lambda metadata: metadata.get("uid", ""))


class Objects:
    """Registers one component's objects, keyed by kind and name."""

    def __init__(self, name: str, parent: pulumi.Resource, site: Site) -> None:
        self._name, self._parent, self._site = name, parent, site
        self.values = dict(site.values)

    def planned(self, plan: Plan, pick: Callable[[Plan], Sequence[Manifest]]) -> list[Manifest]:
        """Returns the objects that `pick` finds in the plan, with the contents that the settled plan gives them."""
        if self._site.settled is None:
            return list(pick(plan))
        settled = self._site.settled.apply(pick)
        return [_with_contents(body, settled[index]) for index, body in enumerate(pick(plan))]

    def add(self, body: Manifest, after: Sequence[pulumi.Resource] = (), **options: Any) -> KubernetesObject:
        opts = pulumi.ResourceOptions(
            parent=self._parent,
            provider=self._site.provider,
            depends_on=list(after),
            deleted_with=self._site.cluster if self._site.objects_go_with_cluster else None,
            **options,
        )
        return KubernetesObject(self._name, self._filled(body), opts)

    def add_all(
        self, bodies: Iterable[Manifest], after: Sequence[pulumi.Resource] = ()
    ) -> dict[tuple[str, str], KubernetesObject]:
        added: dict[tuple[str, str], KubernetesObject] = {}
        first: list[pulumi.Resource] = []
        for body in sorted(bodies, key=lambda body: body["kind"] not in FIRST_KINDS):
            is_first = body["kind"] in FIRST_KINDS
            resource = self.add(_with_owner_uids(body, added), after if is_first else [*after, *first])
            added[body["kind"], body["metadata"]["name"]] = resource
            if is_first:
                first.append(resource)
        return added

    def add_secret(
        self, plan: Plan, secrets: PodSecrets | None, after: Sequence[pulumi.Resource] = ()
    ) -> list[pulumi.Resource]:
        if not secrets or not secrets.keys:
            return []
        known = secret_values(plan, self._site)
        (body,) = self.planned(plan, lambda plan: secret_objects(plan, secrets))
        body["stringData"] = pulumi.Output.secret({key: known[key] for key in secrets.keys})
        secret = self.add(body, after, additional_secret_outputs=["data", "stringData"])
        self.values["secret_uid"] = secret.uid
        return [secret]

    def _filled(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._filled(item) for item in value]
        if isinstance(value, pulumi.Output):
            return value.apply(lambda known: pulumi.Output.from_input(self._filled(known)))
        if not isinstance(value, str) or not (names := set(PLACEHOLDER.findall(value))):
            return value
        if missing := names - set(self.values):
            raise pulumi.RunError(f"the site of {self._name} has no value for {', '.join(sorted(missing))}.")
        return pulumi.Output.all(**{name: self.values[name] for name in names}).apply(
            lambda known: PLACEHOLDER.sub(lambda match: known[match[1]], value)
        )


def with_namespace(name: str, plan: Plan, site: Site, parent: pulumi.Resource) -> Site:
    """Creates the namespace, unless the user has named one."""
    return site.after(*map(Objects(name, parent, site).add, namespace_objects(plan)))


def _with_contents(body: Manifest, settled: pulumi.Output[Manifest]) -> Manifest:
    """Returns the object with its settled contents. What identifies it stays plain."""

    def taken(own: Manifest, other: pulumi.Output[Manifest], *plain: str) -> Manifest:
        return {key: value if key in plain else other[key] for key, value in own.items()}

    metadata = taken(body["metadata"], settled["metadata"], "name", "ownerReferences")
    return taken(body, settled, "apiVersion", "kind") | {"metadata": metadata}


def _with_owner_uids(body: Manifest, added: Mapping[tuple[str, str], KubernetesObject]) -> Manifest:
    """Adds each owner's uid, which a template cannot know."""
    owners = [
        {"uid": owner.uid, **each} if (owner := added.get((each.get("kind"), each.get("name")))) else each
        for each in body["metadata"].get("ownerReferences") or ()
    ]
    return body | {"metadata": body["metadata"] | {"ownerReferences": owners}} if owners else body


def secret_values(plan: Plan, site: Site) -> dict[str, pulumi.Input[str]]:
    """Returns the stack's secrets, by the names of their variables."""
    values: dict[str, pulumi.Input[str]] = {}
    variables = {"hf_token": HF_TOKEN_VARIABLE, "api_key": API_KEY_VARIABLE, "headers": HEADERS_VARIABLE}
    for key, variable in variables.items():
        if (kept := getattr(site, key)) is not None:
            values[variable] = kept
        elif written := getattr(plan.spec, key):
            values[variable] = written.get_secret_value()
    return values
