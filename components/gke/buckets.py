"""Buckets for results, prompts and the image's source, and the pods' access to them and to weights."""

import hashlib
from pathlib import Path

import pulumi
import pulumi_gcp as gcp

from servefit.plan.clouds.gke.plan import Gke
from servefit.plan.names import digest, plain_ending
from servefit.plan.server.weights import BucketAccess
from servefit.spec.buckets import Folder

from .account import GoogleProject
from .cluster import GkeCluster


class ResultsStore(pulumi.ComponentResource):
    values: dict[str, pulumi.Input[str]]  # for the plan's placeholders
    parts: list[pulumi.Resource]

    def __init__(
        self,
        name: str,
        gke: Gke,
        project: GoogleProject,
        cluster: GkeCluster,
        namespace: str,
        prompts_file: Path | None,
        opts: pulumi.ResourceOptions,
    ) -> None:
        super().__init__("servefit:index:GkeStorage", name, None, opts)
        self._prefix, self._gke, self._project, self._cluster = name, gke, project, cluster
        self._member = cluster.principal(namespace, gke.load_account)
        self.values, self.parts = {}, []
        self.work = self._bucket("work", kept=False) if gke.builds_image or prompts_file else None
        self._add_results(gke.own_results)
        if gke.own_prompts:
            file = f'resource.name == "{_object(gke.own_prompts)}"'
            self._grant("prompts", gke.own_prompts.bucket, "objectViewer", file)
        elif prompts_file and self.work:
            self._upload_prompts(prompts_file, self.work)
        self.register_outputs({})

    def _add_results(self, users: Folder | None) -> None:
        """`objectCreator` would not do, as result.json is written again after every stage."""
        if users:
            self.values["results_url"] = f"gs://{users.bucket}/{users.path}".rstrip("/")
            self._grant("results", users.bucket, "objectUser", within(users))
        else:
            bucket = self._bucket("results", kept=True)
            self.values["results_url"] = pulumi.Output.concat("gs://", name_of(bucket))
            self._grant("results", name_of(bucket), "objectUser")

    def _upload_prompts(self, file: Path, bucket: "gcp.storage.Bucket") -> None:
        with file.open("rb") as stream:
            content = hashlib.file_digest(stream, "sha256").hexdigest()[:16]
        name = f"prompts/{content}{plain_ending(file)}"
        upload = gcp.storage.BucketObject(
            f"{self._prefix}-prompts",
            bucket=name_of(bucket),
            name=name,
            source=pulumi.FileAsset(file),
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.parts.append(upload)
        self.values["prompts_url"] = pulumi.Output.concat("gs://", name_of(bucket), "/", name)
        self._grant("prompts", name_of(bucket), "objectViewer")

    def _bucket(self, purpose: str, *, kept: bool) -> "gcp.storage.Bucket":
        gke = self._gke
        return new_bucket(
            f"{gke.bucket_stem}-{purpose}", gke.region, gke.labels, self._project, self, kept=kept
        )

    def _grant(self, purpose: str, bucket: pulumi.Input[str], role: str, only: str | None = None) -> None:
        name = f"{self._prefix}-{purpose}"
        self.parts.append(
            bucket_grant(name, self._gke, self._cluster, self._member, bucket, role, only, self)
        )


def bucket_grant(
    name: str,
    gke: Gke,
    cluster: GkeCluster,
    member: str,
    bucket: pulumi.Input[str],
    role: str,
    only: str | None,
    parent: pulumi.Resource,
) -> pulumi.Resource:
    """A condition's title also makes the binding this stack's, so that `destroy` takes away nobody else's."""
    return gcp.storage.BucketIAMMember(
        name,
        bucket=bucket,
        role=f"roles/storage.{role}",
        member=member,
        condition={"title": f"servefit-{gke.name}", "expression": only} if only else None,
        # A project's first cluster creates the pool of identities that the member names.
        opts=pulumi.ResourceOptions(parent=parent, depends_on=cluster.parts),
    )


def within(folder: Folder) -> str:
    """A condition that holds for the folder's objects. It does not for a listing, which is of the bucket."""
    return f'resource.name.startsWith("{_object(folder).rstrip("/")}/")'


def new_bucket(
    name: str,
    region: str,
    labels: dict[str, str],
    project: GoogleProject,
    parent: pulumi.Resource,
    *,
    kept: bool,
) -> "gcp.storage.Bucket":
    return gcp.storage.Bucket(
        name,
        project=project.id,
        location=region.upper(),
        labels=labels,
        uniform_bucket_level_access=True,
        public_access_prevention="enforced",
        force_destroy=not kept,
        opts=project.enabled(parent).merge(pulumi.ResourceOptions(retain_on_delete=kept)),
    )


def name_of(bucket: "gcp.storage.Bucket") -> pulumi.Output[str]:
    """Return the bucket's name by its id, which is known also where no provider drew a name."""
    return bucket.name.apply(lambda name: pulumi.Output.from_input(name or bucket.id))


def _object(folder: Folder) -> str:
    return f"projects/_/buckets/{folder.bucket}/objects/{folder.path}"


class WeightsAccess(pulumi.ComponentResource):
    """Lets the server's pods read the folders that hold their weights, and nothing beside them."""

    def __init__(
        self, name: str, access: BucketAccess, gke: Gke, cluster: GkeCluster, opts: pulumi.ResourceOptions
    ) -> None:
        super().__init__("servefit:index:GkeWeightsAccess", name, None, opts)
        member = cluster.principal(access.namespace, access.account)
        for folder in dict.fromkeys(access.folders.values()):
            own_name = f"{name}-{digest([folder.bucket, folder.path], 6)}"
            bucket_grant(own_name, gke, cluster, member, folder.bucket, "objectViewer", within(folder), self)
        self.register_outputs({})
