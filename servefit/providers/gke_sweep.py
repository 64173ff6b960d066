"""What is left of a stack in a Google Cloud project."""

import functools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from servefit.plan.clouds.cloud import STACK_TAG
from servefit.providers import google_api
from servefit.providers.base import Properties
from servefit.providers.sweep import Stray, SweepProvider

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

POLL_S = 5.0
DELETE_S = 3600  # GKE first ends the operation under way, which takes about 35 minutes in a stock-out


class GkeSweepProvider(SweepProvider):
    """Takes `project`, `region`, the `cluster`'s path, whether it `owns_cluster`, its nodes' `account`, `apis`."""

    def strays(self, props: Properties) -> Iterator[Stray]:
        from google.api_core.exceptions import NotFound

        credentials, path = google_api.sign_in(props["project"]), f"v1/{props['cluster']}"
        try:
            cluster = google_api.call(credentials, "container", path)
        except NotFound:
            return
        pools = [each["name"] for each in cluster.get("nodePools", []) if _is_ours(each["config"], props)]
        if props["owns_cluster"] and (pools or _is_ours(cluster.get("nodeConfig", {}), props)):
            yield Stray(f"the cluster {cluster['name']}", functools.partial(_delete, credentials, path))
            return
        for name in pools:
            yield Stray(
                f"the pool {name}", functools.partial(_delete, credentials, f"{path}/nodePools/{name}")
            )

    def left(self, props: Properties) -> Iterator[str]:
        project, label = props["project"], props["label"]
        credentials = google_api.sign_in(project)

        def labelled(kind: str, found: Any, key: str = "labels") -> Iterator[str]:
            names = (each["name"] for each in found if each.get(key, {}).get(STACK_TAG) == label)
            return (f"the {kind} {name.rpartition('/')[2]}" for name in names)

        def listed(service: str, path: str, key: str, **query: str) -> Iterator[Any]:
            if service in props["apis"]:
                for page in google_api.pages(credentials, service, path, **query):
                    yield from page.get(key, [])

        clusters = listed("container", f"v1/projects/{project}/locations/-/clusters", "clusters")
        yield from labelled("cluster", clusters, "resourceLabels")
        for kind in ("instance", "disk"):
            found = google_api.in_all_zones(credentials, project, f"{kind}s", {STACK_TAG: label})
            yield from labelled(kind, (each for _, each in found))
        path = f"v1/projects/{project}/locations/{props['region']}/repositories"
        yield from labelled("repository", listed("artifactregistry", path, "repositories"))
        buckets = listed("storage", "storage/v1/b", "items", project=project, prefix="servefit-")
        yield from labelled(
            "bucket", (each for each in buckets if each["name"].split("-")[-2:-1] != ["results"])
        )


def _is_ours(nodes: Any, props: Properties) -> bool:
    """Two people's stacks of one name have one label, but only one of them could create the account."""
    labelled = nodes.get("resourceLabels", {}).get(STACK_TAG) == props["label"]
    return bool(labelled and nodes.get("serviceAccount") == props["account"])


def _delete(credentials: "Credentials", path: str) -> None:
    from google.api_core import exceptions

    deadline, answer = time.monotonic() + DELETE_S, ""
    while time.monotonic() < deadline:
        try:
            if google_api.call(credentials, "container", path).get("status") != "STOPPING":
                google_api.delete(credentials, "container", path)
        except exceptions.NotFound:
            return
        except (exceptions.BadRequest, exceptions.Conflict, exceptions.ServerError, OSError) as error:
            answer = f" Its last answer: {getattr(error, 'message', error)}"  # as while it is being created
        time.sleep(POLL_S)
    raise TimeoutError(f"GKE has not deleted it in {DELETE_S // 60} minutes.{answer}")
