"""The parts of `inference.template` that the plan relies on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from servefit.problems import Diagnostics
from servefit.stackfile.errors import problems_of

GPU = "nvidia.com/gpu"


class _Open(BaseModel):
    """The API server judges the keys that are not named here."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True, hide_input_in_errors=True)


class _Named(_Open):
    name: str


class _Variable(_Named):
    value: str = ""


class _Mount(_Named):
    mount_path: str


class _Port(_Open):
    container_port: int = Field(ge=1, le=65535, strict=True)


class _Gpus(_Open):
    gpus: int | None = Field(None, ge=0, alias=GPU)


class _Resources(_Open):
    limits: _Gpus | None = None
    requests: dict[str, Any] = {}


class _HttpGet(_Open):
    path: str = "/"
    port: int | str


class _Probe(_Open):
    http_get: _HttpGet | None = None


class _Container(_Named):
    image: str
    command: list[str] = []
    args: list[str] = []
    ports: list[_Port] = []
    env: list[_Variable] = []
    resources: _Resources | None = None
    readiness_probe: _Probe | None = None
    volume_mounts: list[_Mount] = []


class _PodSpec(_Open):
    containers: list[_Container] = Field(min_length=1)
    restart_policy: Literal["Always"] = "Always"  # a Deployment allows no other
    init_containers: list[_Container] = []
    volumes: list[_Named] = []
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    image_pull_secrets: list[_Named] = []


class _Metadata(_Open):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(_Open):
    model_config = ConfigDict(extra="forbid")

    metadata: _Metadata | None = None
    spec: _PodSpec


def check_template(template: Mapping[str, Any], diagnostics: Diagnostics) -> bool:
    try:
        _Template.model_validate(template)
    except ValidationError as error:
        found = problems_of(error, _Template)
        diagnostics.problems += [replace(each, path=f"inference.template.{each.path}") for each in found]
        return False
    return True


def sound_pod_spec(template: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """Returns nothing for a template with errors, since planning goes on to find the stack's other errors."""
    return template["spec"] if template and check_template(template, Diagnostics()) else {}


def gpus_in(template: Mapping[str, Any] | None) -> int | None:
    """Returns the GPUs that the containers ask for, or None when none asks for any."""
    containers = _Template.model_validate(template).spec.containers if template else []
    limits = [each.resources.limits for each in containers if each.resources and each.resources.limits]
    asked = [limit.gpus for limit in limits if limit.gpus is not None]
    return sum(asked) if asked else None
