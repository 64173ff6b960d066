"""Plans a component that stands alone, from its arguments."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import pulumi
from pydantic.alias_generators import to_camel, to_snake

from servefit.plan import Plan, Stack, make_plan
from servefit.plan.model.source import UNKNOWN_TOKEN
from servefit.problems import Diagnostics, InputError
from servefit.spec.stack import SECRET_KEYS

from .arguments import SECTIONS, Document, as_argument, holds_output, spec_of
from .planning import announce, refused
from .site import checking

T = TypeVar("T")
Component = TypeVar("Component", bound=pulumi.ComponentResource)

# The arguments that may be Outputs, and what the first plan takes in their place.
PLACEHOLDERS: dict[str, object] = {
    "endpoint": "http://server.invalid",
    "image": "registry.invalid/image",
    "namespace": "namespace",
    **dict.fromkeys(["node_selector", "tolerations", "env", "served_model_name", "output_bucket"]),
    **dict.fromkeys(map(to_snake, SECRET_KEYS), UNKNOWN_TOKEN),
    "headers": "Name: value",
}


@dataclass(frozen=True)
class PartPlan:
    """Where an argument is an Output, the part is planned twice.

    The first plan has placeholders for those arguments. It rejects a misfit at once, and says which resources exist.
    Their contents come from the settled plan, which is made of the real values.
    """

    plan: Plan
    settled: pulumi.Output[Plan] | None
    secrets: dict[str, Any]  # fields of a Site


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turns an InputError into Pulumi's error, with the arguments' names for its paths."""
    try:
        yield
    except InputError as error:
        raise refused(InputError(*map(as_argument, error.problems)), what) from None


def looked_up(
    what: str, value: pulumi.Input[str], find: Callable[[str, Diagnostics], T | None]
) -> pulumi.Output[T]:
    """Finds what an argument of `what` names: at once if it is plain, and otherwise when it is known."""

    def found(text: object) -> T:
        with refusing(what), checking() as diagnostics:
            result = find(str(text), diagnostics)
        return cast(T, result)  # it is None only after an error

    return (
        pulumi.Output.from_input(value).apply(found)
        if holds_output(value)
        else pulumi.Output.from_input(found(value))
    )


def registered(
    cls: type[Component], type_: str, name: str, opts: pulumi.ResourceOptions, was: str = ""
) -> Component:
    """Returns a component whose own `__init__` has not run, for a stack to fill. `was` is its type in a release."""
    component = cls.__new__(cls)
    aliases = pulumi.ResourceOptions(aliases=[pulumi.Alias(type_=was)] if was else None)
    pulumi.ComponentResource.__init__(component, type_, name, None, opts.merge(aliases))
    return component


def plan_part(what: str, document: Document, stack: Stack) -> PartPlan:
    def plan_of(known: Document, is_settled: bool = True) -> Plan:
        with refusing(what):
            plan = make_plan(spec_of(known), stack)
        if is_settled:
            announce(plan)
        return plan

    # Secrets go their own way, or all that comes of the settled plan would be secret.
    secrets = {to_snake(key): document[key] for key in SECRET_KEYS if holds_output(document.get(key))}
    document = document | {to_camel(key): PLACEHOLDERS[key] for key in secrets}
    if not holds_output(document):
        return PartPlan(plan_of(document), None, secrets)
    first = plan_of(_with_placeholders(document), is_settled=False)
    return PartPlan(first, pulumi.Output.from_input(document).apply(plan_of), secrets)


def labels_in(args: Mapping[str, Any]) -> dict[str, str]:
    """Returns a component's `labels`, validated as a stack file's are."""
    return spec_of({"inference": {}, "labels": args.get("labels")}).labels


def _with_placeholders(values: Mapping[str, Any]) -> Document:
    def plain(key: str, value: Any) -> Any:
        if key in SECTIONS:
            return _with_placeholders(value)
        return PLACEHOLDERS[to_snake(key)] if holds_output(value) else value

    return {key: plain(key, value) for key, value in values.items()}
