"""The repositories of Artifact Registry that a stack names."""

import re
from dataclasses import dataclass

from servefit.plan.clouds.cloud import images_without_login
from servefit.problems import Diagnostics
from servefit.spec.load_test import LoadTest
from servefit.spec.stack import Spec

_PROJECT = r"(?P<project>([-a-z0-9]+\.[-a-z0-9.]+/)?[-a-z0-9]+)"  # an old one has a domain in front
REPOSITORY = re.compile(rf"(?P<location>[-a-z0-9]+)-docker\.pkg\.dev/{_PROJECT}/(?P<name>[-\w.]+)")
ON_GCR = re.compile(rf"(?P<name>((?P<place>us|eu|asia)\.)?gcr\.io)/{_PROJECT}/")
GCR_LOCATIONS = {None: "us", "us": "us", "eu": "europe", "asia": "asia"}


@dataclass(frozen=True)
class Repository:
    location: str
    project: str
    name: str

    @property
    def address(self) -> str:
        return f"{self.location}-docker.pkg.dev/{self.project.replace(':', '/')}/{self.name}"

    @property
    def path(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/repositories/{self.name}"


def own_registry(test: LoadTest | None, diagnostics: Diagnostics) -> Repository | None:
    written = test and test.registry
    if not written:
        return None
    if match := REPOSITORY.fullmatch(written.strip().removeprefix("https://").rstrip("/")):
        return _repository(match)
    message = "give an Artifact Registry repository, as in us-central1-docker.pkg.dev/PROJECT/REPOSITORY."
    diagnostics.error("loadTest.registry", message, code="bad-registry")
    return None


def pulled_from(spec: Spec) -> tuple[Repository, ...]:
    found = (REPOSITORY.match(image) or ON_GCR.match(image) for image in images_without_login(spec))
    return tuple(dict.fromkeys(_repository(match) for match in found if match))


def _repository(match: re.Match[str]) -> Repository:
    location = match["location"] if match.re is REPOSITORY else GCR_LOCATIONS[match["place"]]
    return Repository(location, match["project"].replace("/", ":"), match["name"])
