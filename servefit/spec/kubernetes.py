"""Kubernetes names, labels, taints, tolerations and pod patches, as a stack file gives them."""

import ipaddress
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from servefit.load.config.section import Section

_LABEL_PART = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_SUBDOMAIN = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {expected}")
        return text

    return AfterValidator(check)


def _as_text(value: object) -> object:
    """YAML reads an unquoted `true` as a boolean, where Kubernetes wants the word."""
    return str(value).lower() if isinstance(value, bool) else value


def _from_pairs(value: object) -> object:
    """Take Arena's list of `key=value` for a mapping."""
    if not isinstance(value, list):
        return value
    pairs: dict[str, str] = {}
    for item in value:
        key, equals, text = str(item).partition("=")
        if not equals or not isinstance(item, str):
            raise ValueError("write a mapping, or a list in which every item is key=value")
        if pairs.setdefault(key, text) != text:
            raise ValueError(f"{key} is given twice with different values; keep one")
    return pairs


def _address_range(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip()))
    except ValueError:
        raise ValueError(f"{text!r} is not an address range such as 203.0.113.0/24") from None


AddressRange = Annotated[str, AfterValidator(_address_range)]
Text = Annotated[str, BeforeValidator(_as_text)]
DnsLabel = Annotated[
    str,
    matching(
        r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "a name of up to 63 lowercase letters, digits and hyphens"
    ),
]
ObjectName = Annotated[str, matching(_SUBDOMAIN, "a name of lowercase letters, digits, hyphens and dots")]
LabelKey = Annotated[str, matching(f"({_SUBDOMAIN}/)?{_LABEL_PART}", "a key such as app or example.com/team")]
LabelValue = Annotated[Text, matching(f"({_LABEL_PART})?", "up to 63 letters, digits, hyphens, _ and dots")]
EnvName = Annotated[str, matching(r"[A-Za-z_][-A-Za-z0-9_.]*", "an environment variable's name")]
Image = Annotated[str, matching(r"[A-Za-z0-9][-\w.:/@]*", "an image such as example.com/team/server:1.2")]
ImageTag = Annotated[str, matching(r"\w[-\w.]{0,127}", "a version such as 0.19.0")]
Labels = Annotated[dict[LabelKey, LabelValue], BeforeValidator(_from_pairs)]
Annotations = Annotated[dict[LabelKey, Text], BeforeValidator(_from_pairs)]
Environment = Annotated[dict[EnvName, Text], BeforeValidator(_from_pairs)]


def _split_taint(text: str) -> dict[str, str]:
    match = re.fullmatch(r"([^=:,]*)(?:=([^=:,]*))?(?::([^=:,]*))?(?:,([^=:,]*))?", text.strip())
    if not match:
        raise ValueError(f"{text!r} is not key=value:effect,operator (each part after the key is optional)")
    parts = zip(("key", "value", "effect", "operator"), match.groups(), strict=True)
    return {name: part for name, part in parts if part}


class Taint(Section):
    """A node taint. You can also write it as `key=value:effect`."""

    key: LabelKey
    """The taint's key."""
    value: LabelValue = ""
    """The taint's value."""
    effect: Effect = "NoSchedule"
    """What happens to pods that do not tolerate it."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return _split_taint(value) if isinstance(value, str) else value

    def toleration(self) -> dict[str, str]:
        return {"key": self.key, "operator": "Equal", "value": self.value, "effect": self.effect}


class Toleration(Section):
    """A pod toleration. You can also write it as `key=value:effect,operator`, or `all` for every taint."""

    key: LabelKey | None = None
    """The taint's key. Without one, every taint is tolerated."""
    value: LabelValue | None = None
    """The taint's value. Without one, any value is tolerated."""
    effect: Effect | None = None
    """The taint's effect. Without one, any effect is tolerated."""
    operator: Literal["Equal", "Exists"] | None = None
    """How the value is compared. Default: `Equal` if a value is given, otherwise `Exists`."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return {"operator": "Exists"} if value.strip().lower() == "all" else _split_taint(value)

    @model_validator(mode="after")
    def _is_accepted_by_kubernetes(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("operator Exists takes no value; remove one of the two")
        if self.key is None and self.operator != "Exists":
            raise ValueError("give a key, or write `all` to tolerate every taint")
        return self

    def manifest(self) -> dict[str, str]:
        return {"operator": "Equal" if self.value else "Exists"} | self.model_dump(exclude_none=True)


class Requirement(Section):
    """One expression of a label selector."""

    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """Only `In` is accepted, because the expression has to become a node label."""
    values: tuple[LabelValue, ...] = ()
    """The label's value. The list must have exactly one item."""


class LabelSelector(Section):
    """A Kubernetes label selector. It must be expressible as plain labels, because a new pool's nodes get them."""

    match_labels: Labels = {}
    """Labels and their values."""
    match_expressions: tuple[Requirement, ...] = ()
    """Expressions that each use `In` with a single value."""


class Pods(Section):
    """Strategic merge patches of pod templates, each with `metadata` or `spec`."""

    all: dict[str, Any] = {}
    """For every pod. It is applied first."""
    server: dict[str, Any] = {}
    """For the server's pods."""
    router: dict[str, Any] = {}
    """For the router's pod."""
    load_test: dict[str, Any] = {}
    """For Locust's pods and the `keepFor` pod."""
