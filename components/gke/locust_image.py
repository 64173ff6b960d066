"""The Locust image, built by Cloud Build into Artifact Registry."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Required, Self, TypedDict

import pulumi
import pulumi_gcp as gcp
from pulumi.dynamic import Resource

from servefit.plan import Stack
from servefit.plan.clouds.cloud import cloud_labels
from servefit.plan.clouds.gke.plan import ACCOUNT_STEM_LIMIT, Gke, region_and_zone
from servefit.plan.clouds.gke.repositories import REPOSITORY, Repository
from servefit.plan.names import digest, unique_name
from servefit.problems import Diagnostics, InputError
from servefit.providers.build_context import IMAGE_NAME, content_tag
from servefit.providers.cloud_build import CloudBuildProvider
from servefit.spec.clouds import GCP

from ..arguments import check_arguments
from ..part import labels_in, looked_up, refusing, registered
from ..site import checking
from .account import Deployer, GoogleProject, find_deployer, repository_grant, watched
from .buckets import name_of, new_bucket
from .preflight import check_repository, check_sign_in

TYPE = "servefit-gke:index:LocustImage"
APIS = ("artifactregistry", "cloudbuild", "cloudresourcemanager", "iam", "logging", "storage")
REPOSITORY_ID = re.compile(
    r"(projects/(?P<project>[^/]+)/locations/(?P<location>[^/]+)/repositories/)?(?P<name>[-\w.]+)"
)


class CloudBuild(Resource, module="servefit", name="CloudBuild"):
    reference: pulumi.Output[str]


class LocustImageArgs(TypedDict, total=False):
    location: Required[str]
    """A region, or a zone of it."""
    registry: pulumi.Input[str]
    """The address, id or name of a Docker repository in Artifact Registry. Default: a new one."""
    readers: list[pulumi.Input[str]]
    """The principals that may pull the image, such as serviceAccount:EMAIL."""
    labels: dict[str, str]
    """For the repository and the bucket that it creates."""


class LocustImage(pulumi.ComponentResource):
    """Builds the image that a LoadTest runs."""

    reference: pulumi.Output[str]
    """By digest."""

    def __init__(self, name: str, args: LocustImageArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        what, registry, readers = f'the LocustImage "{name}"', args.get("registry"), args.get("readers") or []

        with refusing(what), checking() as diagnostics:
            check_arguments(args, LocustImageArgs, ("registry", "readers"))
            region, _ = region_and_zone(str(args["location"]), diagnostics)
            diagnostics.raise_errors()
            deployer = find_deployer(opts)
            check_sign_in(deployer, "the calls to Cloud Build", diagnostics, "gcp")
            stack = Stack(pulumi.get_stack(), pulumi.get_project(), f"{name}-image")
            labels = cloud_labels(labels_in(args), stack.resource_name, GCP, diagnostics)
        label, new = stack.resource_name, Repository(region, deployer.project, stack.resource_name)
        target = (
            new
            if registry is None
            else looked_up(what, registry, partial(_users_repository, region, deployer))
        )

        super().__init__(
            TYPE, name, None, pulumi.ResourceOptions.merge(opts, watched(f"{name}-locust-image"))
        )
        project = GoogleProject(f"{name}-project", deployer, APIS, pulumi.ResourceOptions(parent=self))
        created = self._repository(name, new, labels, project) if registry is None else None
        pulls = [
            repository_grant(f"{name}-pull-{key}", target, "reader", each, self, [created] if created else [])
            for key, each in _by_key(readers).items()
        ]
        sources = new_bucket(f"servefit-{digest(label)}-work", region, labels, project, self, kept=False)
        stem = unique_name(stack.name, label, ACCOUNT_STEM_LIMIT)
        self._build(name, target, created, stem, project, sources, pulls)

    @classmethod
    def within(
        cls,
        name: str,
        gke: Gke,
        project: GoogleProject,
        sources: "gcp.storage.Bucket | None",
        opts: pulumi.ResourceOptions,
        *,
        kept: bool,
    ) -> Self:
        """Create the image inside a stack, if there are `sources`. A repository in use is `kept` in any case."""
        image = registered(cls, TYPE, name, opts, was="servefit:index:GkeImage")
        new = Repository(gke.region, project.id, gke.name)
        target, created = gke.own_registry or new, None
        if target == new or kept:
            created = image._repository(name, new, gke.labels, project)
            repository_grant(f"{name}-pull", new, "reader", project.nodes.member, image, [created])
        if sources:
            image._build(name, target, created if target == new else None, gke.account_stem, project, sources)
        else:
            image.register_outputs({})
        return image

    def _repository(
        self, name: str, new: Repository, labels: dict[str, str], project: GoogleProject
    ) -> "gcp.artifactregistry.Repository":
        return gcp.artifactregistry.Repository(
            name,
            project=project.id,
            location=new.location,
            repository_id=new.name,
            format="DOCKER",
            labels=labels,
            opts=project.enabled(self),
        )

    def _build(
        self,
        name: str,
        target: pulumi.Input[Repository],
        created: "gcp.artifactregistry.Repository | None",
        account_stem: str,
        project: GoogleProject,
        sources: "gcp.storage.Bucket",
        after: Sequence[pulumi.Resource] = (),
    ) -> None:
        account = project.account(f"{name}-build", f"{account_stem}-build", self)
        grants = [
            project.grant(f"{name}-logs", "roles/logging.logWriter", account, self),
            repository_grant(
                f"{name}-push", target, "writer", account.member, self, [created] if created else []
            ),
            gcp.storage.BucketIAMMember(
                f"{name}-source",
                bucket=name_of(sources),
                role="roles/storage.objectViewer",
                member=account.member,
                opts=pulumi.ResourceOptions(parent=self),
            ),
        ]
        repository = pulumi.Output.from_input(target)
        tagged = pulumi.Output.concat(repository.address, f"/{IMAGE_NAME}:{content_tag()}")
        inputs = {
            "project": project.id,
            "image": tagged,
            "repository": repository.path,
            "repository_created": created and created.create_time,  # a repository that is made again is empty
            "bucket": name_of(sources),
            "account": account.name,
            "reference": None,
        }
        opts = pulumi.ResourceOptions(parent=self, depends_on=[*grants, *after])
        build = CloudBuild(CloudBuildProvider(), name, inputs, opts)
        # It has no digest only where no provider answered.
        self.reference = pulumi.Output.all(build.reference, tagged).apply(lambda both: both[0] or both[1])
        self.register_outputs({"reference": self.reference})


def _by_key(readers: Sequence[pulumi.Input[str]]) -> dict[str, pulumi.Input[str]]:
    """A plain one keeps its grant when the list changes around it. An Output has only its place to go by."""
    outputs = [each for each in readers if not isinstance(each, str)]
    plain = {digest(each, 6): each for each in readers if isinstance(each, str)}
    return {**plain, **{str(index): each for index, each in enumerate(outputs)}}


def _users_repository(region: str, deployer: Deployer, written: str, diagnostics: Diagnostics) -> Repository:
    text = written.strip().removeprefix("https://").rstrip("/")
    if not (parts := REPOSITORY.fullmatch(text) or REPOSITORY_ID.fullmatch(text)):
        example = "us-central1-docker.pkg.dev/PROJECT/REPOSITORY"
        raise InputError.at(
            "registry",
            f"{written} is not an Artifact Registry repository. Write it like {example}.",
            code="bad-registry",
        )
    project = (parts["project"] or deployer.project).replace("/", ":")
    repository = Repository(parts["location"] or region, project, parts["name"])
    check_repository(repository, "registry", deployer, diagnostics, built_into=True)
    return repository
