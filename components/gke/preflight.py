"""What is read from Google Cloud before anything is registered."""

import os
from dataclasses import dataclass, field

import pulumi
import pulumi_gcp as gcp

from servefit.plan import Plan
from servefit.plan.clouds.gke.plan import Gke
from servefit.plan.clouds.gke.repositories import Repository
from servefit.plan.clouds.preflight import cause_of, check_plugin
from servefit.problems import Diagnostics
from servefit.providers import google_api

from ..site import checking
from .account import UNKNOWN, Deployer, find_deployer, provider_setting
from .cluster import AUTH_PLUGIN
from .existing import UsersCluster, read_users_cluster
from .quota import check_live_quota, check_reservation

# With one of these, pulumi-gcp acts as someone other than the application default credentials.
OTHER_IDENTITY = (
    ("credentials", "gcp:credentials", "GOOGLE_CREDENTIALS"),
    ("access_token", "gcp:accessToken", "GOOGLE_OAUTH_ACCESS_TOKEN"),
    ("impersonate_service_account", "gcp:impersonateServiceAccount", "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"),
)


@dataclass(frozen=True)
class Found:
    deployer: Deployer
    cluster: UsersCluster | None
    pulled_from: tuple[Repository, ...]  # those of the user's that the nodes are to be let into
    names_stacks_repository: bool  # which must then stay, although nothing may be built into it
    hf_token: str | None = field(repr=False)


def check(plan: Plan, gke: Gke, opts: pulumi.ResourceOptions | None) -> Found:
    deployer = find_deployer(opts)
    with checking() as diagnostics:
        if deployer.token:
            check_plugin(diagnostics, AUTH_PLUGIN, f"Run `gcloud components install {AUTH_PLUGIN}`.")
        check_sign_in(deployer, "the image build and the kubeconfig", diagnostics, "cluster")
        check_live_quota(plan, gke, deployer, diagnostics)
        check_reservation(gke, deployer, diagnostics)
        _check_users_buckets(plan, gke, deployer, diagnostics)
        named = _grantable(gke, deployer, diagnostics)
        stacks = Repository(gke.region, deployer.project, gke.name)
        return Found(
            deployer,
            cluster=read_users_cluster(plan, gke, deployer, diagnostics),
            pulled_from=tuple(each for each in named if each != stacks),
            names_stacks_repository=stacks in named,
            hf_token=_hf_token(plan, deployer, diagnostics),
        )


def check_sign_in(
    deployer: Deployer, users: str, diagnostics: Diagnostics, required_by: str | None = None
) -> None:
    """`users` run outside the provider, and so cannot take its credentials."""
    use = f"{users} use application default credentials"
    for attribute, key, variable in OTHER_IDENTITY:
        setting = f"gcp.Provider's {attribute}" if deployer.provider else key
        is_set = provider_setting(deployer.provider, attribute, key)
        if is_set or os.environ.get(variable):
            message = f"holds for Pulumi's resources only: {use}, which need the same roles."
            diagnostics.warn(setting if is_set else variable, message, code="other-identity")
    if not deployer.token:
        diagnostics.warn(
            "gcp", "the provider gave no answer, so quota and sign-in are not checked.", code="not-checked"
        )
    elif required_by:
        try:
            google_api.sign_in(deployer.project)
        except ModuleNotFoundError:
            raise
        except Exception as error:  # naming Google's own type would import its library for every stack
            diagnostics.error(
                required_by, f"{use}, which failed: {cause_of(error)} {google_api.SIGN_IN}", code="sign-in"
            )


def _check_users_buckets(plan: Plan, gke: Gke, deployer: Deployer, diagnostics: Diagnostics) -> None:
    for key, folder in gke.granted_folders(plan.server.weights).items():
        try:
            bucket = gcp.storage.get_bucket(name=folder.bucket, opts=deployer.invoke)
        except Exception as error:
            diagnostics.error(
                key,
                f"the bucket {folder.bucket} cannot be read: {cause_of(error)} Name one that you may grant access to.",
                code="bucket-unreadable",
            )
            continue
        if bucket.uniform_bucket_level_access is False:
            diagnostics.error(
                key,
                "workload identity needs a bucket with uniform access. Name another, or run "
                f"`gcloud storage buckets update gs://{folder.bucket} --uniform-bucket-level-access`.",
                code="bucket-access",
            )


def _grantable(gke: Gke, deployer: Deployer, diagnostics: Diagnostics) -> tuple[Repository, ...]:
    """Another project's repository is mostly a public one, where a grant would be refused."""
    for repository in gke.pulled_from:
        if repository.project != deployer.project:
            diagnostics.warn(
                "cluster",
                f"{repository.address} is another project's. Unless it is public, give "
                f"roles/artifactregistry.reader on it to the service account {gke.account_stem}-nodes.",
                code="registry-access",
            )
    local = [each for each in gke.pulled_from if each.project == deployer.project]
    named = tuple(dict.fromkeys([*local, *filter(None, [gke.own_registry])]))
    for repository in named:
        built_into = repository == gke.own_registry
        path = "loadTest.registry" if built_into else "image"
        check_repository(repository, path, deployer, diagnostics, built_into=built_into)
    return named


def check_repository(
    repository: Repository, path: str, deployer: Deployer, diagnostics: Diagnostics, *, built_into: bool
) -> None:
    try:
        found = gcp.artifactregistry.get_repository(
            project=repository.project,
            location=repository.location,
            repository_id=repository.name,
            opts=deployer.invoke,
        )
    except Exception as error:
        diagnostics.error(
            path,
            f"{repository.address} cannot be read: {cause_of(error)} Name one that exists.",
            code="registry-unreadable",
        )
        return
    is_standard = found.mode not in ("REMOTE_REPOSITORY", "VIRTUAL_REPOSITORY")
    if built_into and found.format and not (found.format == "DOCKER" and is_standard):
        diagnostics.error(
            path,
            f"{repository.address} takes no images. Name a standard Docker repository.",
            code="bad-registry",
        )


def _hf_token(plan: Plan, deployer: Deployer, diagnostics: Diagnostics) -> str | None:
    source = plan.spec.hf_token_from
    if not source or not source.secret_manager:
        return None
    try:
        kept = gcp.secretmanager.get_secret_version_access(
            secret=source.secret_manager, version=source.version, opts=deployer.invoke
        )
    except Exception as error:
        diagnostics.error(
            "hfTokenFrom.secretManager",
            f"cannot be read: {cause_of(error)} Check its name and version, and that you have "
            "roles/secretmanager.secretAccessor on it.",
            code="secret-unreadable",
        )
        return None
    if kept.secret_data is None and not deployer.token:
        return UNKNOWN
    if not (token := (kept.secret_data or "").strip()):  # `echo` leaves a newline, which no header may hold
        diagnostics.error(
            "hfTokenFrom.version",
            f"version {source.version} is empty. Name one with the token.",
            code="secret-unreadable",
        )
    return token
