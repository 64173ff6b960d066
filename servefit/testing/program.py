"""Runs a Pulumi program against mocks, and records what it registers."""

import asyncio
import contextvars
import json
import runpy
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import pulumi
from pulumi.runtime import config as runtime_config
from pulumi.runtime import mocks, rpc, settings
from pulumi.runtime.stack import run_pulumi_func

from servefit.catalog.bucket import READ_BUCKET

READ_STATE = "pulumi:pulumi:readStackResourceOutputs"

Values = dict[str, Any]
Computed = Callable[[pulumi.runtime.MockResourceArgs], Values | None]


@dataclass
class Registered:
    urn: str
    type: str
    name: str
    inputs: Values  # a secret is in its wrapper, and in a preview what is unknown is left out
    request: Any  # the RegisterResourceRequest, with every option

    @property
    def parent(self) -> str:
        return str(self.request.parent)


@dataclass
class Program:
    resources: list[Registered] = field(default_factory=list)
    outputs: Values = field(default_factory=dict)
    secret: set[str] = field(default_factory=set)  # of the outputs
    logs: list[str] = field(default_factory=list)
    error: pulumi.RunError | None = None

    def of_type(self, ending: str) -> list[Registered]:
        return [each for each in self.resources if each.type.endswith(ending)]

    def one(self, ending: str) -> Registered:
        (found,) = self.of_type(ending)
        return found

    @property
    def job_settings(self) -> Any:
        data = (each.inputs.get("data", {}) for each in self.of_type(":ConfigMap"))
        (text,) = (each["settings.json"] for each in data if "settings.json" in each)
        return json.loads(text)

    @property
    def manifests(self) -> list[Values]:
        return [
            each.inputs
            for each in self.resources
            if each.type.startswith("kubernetes:") and "kind" in each.inputs
        ]

    def waits_for(self, resource: Registered) -> set[str]:
        """Returns the URNs of all that must exist first."""
        by_urn = {each.urn: each for each in self.resources}
        found, open_ = set[str](), [resource]
        while open_:
            request = open_.pop().request
            urns = {*request.dependencies, request.provider.rpartition("::")[0]} - found - {""}
            found |= urns
            open_ += [by_urn[urn] for urn in urns]
        return found


class _Mocks(pulumi.runtime.Mocks):
    def __init__(self, computed: Computed, invokes: Values, preview: bool) -> None:
        self._computed, self._invokes, self._preview = computed, invokes, preview

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str | None, Values]:
        if self._preview:
            return None, args.inputs
        outputs = dict(args.inputs)
        if "metadata" in outputs and args.typ.startswith("kubernetes:"):
            outputs["metadata"] = outputs["metadata"] | {"uid": f"uid-{args.name}"}
        outputs |= self._computed(args) or {}
        return outputs.get("id") or f"{args.name}-id", outputs

    def call(self, args: pulumi.runtime.MockCallArgs) -> Any:
        if args.token not in self._invokes:
            raise LookupError(f"the program calls {args.token}. Give its answer in `invokes`.")
        answer = self._invokes[args.token]
        return answer(args.args) if callable(answer) else answer


class _Monitor(mocks.MockMonitor):
    def __init__(self, answers: _Mocks, program: Program) -> None:
        super().__init__(answers)
        self._program = program

    def make_urn(self, parent: str, type_: str, name: str) -> str:
        chain = parent.split("::")[2] if parent else ""
        qualified = f"{chain}${type_}" if chain and chain != "pulumi:pulumi:Stack" else type_
        return f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{qualified}::{name}"

    def RegisterResource(self, request: Any) -> Any:
        response = super().RegisterResource(request)  # type: ignore[no-untyped-call]
        if request.type != "pulumi:pulumi:Stack":
            inputs = rpc.deserialize_properties(request.object)
            self._program.resources.append(
                Registered(response.urn, request.type, request.name, inputs, request)
            )
        return response


def failing(message: str) -> tuple[Values, list[tuple[str, str]]]:
    """An invoke's answer, as a provider fails. An exception would stand for a broken engine."""
    return {}, [("", message)]


def run_program(
    config: Mapping[str, Any] | None = None,
    *,
    main: Callable[[], object] | Path | str = "__main__.py",
    project: str = "servefit",
    stack: str = "test",
    preview: bool = False,
    computed: Computed = lambda args: None,
    invokes: Values | None = None,
    buckets: Mapping[str, Path | str] | None = None,
) -> Program:
    """`main` is a function or a program's file. A RunError is returned as `error`.

    `computed` gives what a provider adds to a resource's inputs. `invokes` holds answers by token. `buckets`
    holds, by a model's URL, a folder that is read in its place.
    """
    texts = {key: each if isinstance(each, str) else json.dumps(each) for key, each in (config or {}).items()}
    program = Program()
    folders = {url: {"folder": str(folder)} for url, folder in (buckets or {}).items()}
    usual = {READ_STATE: {"outputs": {}}, READ_BUCKET: lambda args: folders.get(args["url"], {})}
    answers = _Mocks(computed, {**usual, **(invokes or {})}, preview)

    def start() -> None:
        main() if callable(main) else runpy.run_path(str(main))

    def record(name: str, value: Any) -> None:
        output = pulumi.Output.from_input(value)
        output.apply(lambda known: program.outputs.update({name: known}))
        is_secret: pulumi.Output[bool] = pulumi.Output.from_input(output.is_secret())
        is_secret.apply(lambda it_is: program.secret.update([name] if it_is else []))

    async def run() -> None:
        settings.reset_options()
        mocks.set_mocks(answers, project, stack, preview, monitor=_Monitor(answers, program))
        runtime_config.set_all_config(texts)
        try:
            await run_pulumi_func(start)
        except pulumi.RunError as error:
            program.error = error

    with (
        mock.patch.object(
            socket.socket, "connect", side_effect=AssertionError("the program opened a connection")
        ),
        mock.patch.object(pulumi, "export", record),
        mock.patch.object(pulumi.log, "warn", lambda text, *_, **__: program.logs.append(text)),
        mock.patch.object(pulumi.log, "info", lambda text, *_, **__: program.logs.append(text)),
    ):
        contextvars.Context().run(asyncio.run, run())
    return program
