"""Finds what would stop a server from starting, once its machine, version and port are known."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from servefit.engines import ENGINES
from servefit.engines.args import COMMAND, EXTRA_ARGS, ParsedArgs
from servefit.engines.launcher import SECRET, Launcher, Start, at_key
from servefit.engines.runtimes import has_other_runtime, runs_vllms_image
from servefit.engines.vllm import ALLOW_DEPRECATED, VLLM, has_deprecated_weights, step_errors
from servefit.engines.vllm_parser import model_first, parse, parser_errors, settings_of
from servefit.engines.words import ServeCommand, flag_groups
from servefit.problems import Diagnostics, Problem
from servefit.spec.stack import Spec

TRUST = "--trust-remote-code"


def checked_start(spec: Spec, start: Start, args: ParsedArgs, diagnostics: Diagnostics) -> Start:
    """Returns the start with the flags that are passed on, and reports what the engine would not start with."""
    launcher = ENGINES[start.launch.engine]
    if args.command:
        _check_command(spec, start, args.command, diagnostics)
    if args.command and args.follows_command:
        diagnostics.problems += (*step_errors(start, "command"), *_missing_flags(start, args.command))
    if start.inference.command or has_other_runtime(start.inference):
        return start
    joining = launcher.join(start.nodes, "1", "leader") if launcher.join and start.nodes > 1 else []
    passed_on = list(_not_reserved(launcher, start, args, joining, diagnostics))
    start = replace(start, extra_args=(*passed_on, *args.adapter_flags))
    if passed_on and launcher is VLLM:
        errors = parser_errors([*VLLM.command_line(start)[2:], *joining], start.inference.env)
        report_parser_errors(_other_vllm(spec, start), EXTRA_ARGS, errors, diagnostics)
    diagnostics.problems += (*launcher.errors(start), *_model_errors(launcher, start))
    diagnostics.warnings += launcher.warnings(start)
    return start


def _not_reserved(
    launcher: Launcher, start: Start, args: ParsedArgs, joining: list[str], diagnostics: Diagnostics
) -> Iterator[str]:
    """Yields the words of the flags that neither override servefit's own, hide the server nor hold a secret."""
    own = (
        [launcher.read(group)[0] for group in flag_groups(launcher.command(start))] if args.passed_on else []
    )
    own_names = {argument.name for argument in own} | set(joining)
    for group in args.passed_on:
        arguments = launcher.read(group)
        if len(arguments) == 1 and (arguments[0].name, arguments[0].value) in [
            (a.name, a.value) for a in own
        ]:
            continue
        for argument in arguments:
            role = launcher.role_of(argument.name)
            if role.is_reserved and (argument.name in own_names or not argument.is_default):
                message = f"{argument.written} cannot be passed: {role.reason}."
                diagnostics.error(EXTRA_ARGS, message, code=role.code)
                break
        else:
            yield from group


def _other_vllm(spec: Spec, start: Start) -> str:
    if spec.cluster.is_local:
        return "the vLLM on this computer"
    return other_version(start.version) if runs_vllms_image(spec.inference) else "your image"


def other_version(version: str | None) -> str:
    return "" if version in (None, VLLM.version) else f"version {version}"


def report_parser_errors(other: str, path: str, errors: Iterable[str], diagnostics: Diagnostics) -> None:
    """Reports them only as warnings if an `other` vLLM will run than the one whose parser servefit knows."""
    for error in errors:
        if other:
            message = f"vLLM {VLLM.version} would not start, and {other} may not: {error}"
            diagnostics.warn(path, message, code="flag-rejected")
        else:
            diagnostics.error(path, f"vLLM {VLLM.version} would not start: {error}", code="flag-rejected")


def _model_errors(launcher: Launcher, start: Start) -> Iterator[Problem]:
    if start.pooling and start.pooling not in launcher.pooling_tasks:
        kind = "an embedding model" if start.pooling == "embed" else "a classifier"
        message = f"{start.served_name} is {kind}, which servefit does not serve with this engine. Use vllm."
        yield at_key("engine", "engine-lacks-model", message)
    trusted = any(each.name == TRUST for word in start.extra_args for each in launcher.read([word]))
    if start.model and launcher.needs_own_code(start.model) and not trusted:
        yield at_key(
            "extraArgs",
            "needs-remote-code",
            f"{start.model.name} starts only if the server may run Python code from the model's repository. "
            f"servefit never allows that for you. If you trust that code, add {TRUST} here.",
        )


def _check_command(spec: Spec, start: Start, command: ServeCommand, diagnostics: Diagnostics) -> None:
    """Reports what would stop a plain `vllm serve`, whether or not the fit follows it."""
    settings = settings_of(parse(model_first(command.words)))
    has_error = any(problem.path == COMMAND for problem in diagnostics.problems)
    report_parser_errors(_other_vllm(spec, start), COMMAND, parser_errors(*command), diagnostics)
    has = 1 if start.inference.gpu_memory else start.gpus
    if not has_error and 0 < has < (needed := _gpus_needed(settings)):
        where = f" on {start.machine.label}" if start.machine else ""
        message = (
            f"its flags need {needed} GPUs, and its pod has {has}{where}. Lower --tensor-parallel-size or "
            "the other parallel sizes, or give the pod more GPUs."
        )
        diagnostics.error(COMMAND, message, code="too-few-gpus", misfit=True)
    if "--config" not in settings and (port := settings.get("--port", VLLM.port)) != start.port:
        message = f"it listens on port {port}, and the probes ask {start.port}. Set `port: {port}`."
        diagnostics.warn(COMMAND, message, code="flag-hides-server")
    if settings.get("--host") in ("127.0.0.1", "localhost", "::1"):
        message = "with this --host, nothing outside its pod can reach it. Remove the flag."
        diagnostics.warn(COMMAND, message, code="flag-hides-server")
    for flag, value in settings.items():
        if VLLM.role_of(flag) is SECRET and value is not True:
            diagnostics.warn(COMMAND, f"the value of {flag} is stored as plain text.", code=SECRET.code)


def _missing_flags(start: Start, command: ServeCommand) -> Iterator[Problem]:
    settings = settings_of(parse(command.words))
    needed = {
        ALLOW_DEPRECATED: has_deprecated_weights(start),
        TRUST: start.model and VLLM.needs_own_code(start.model),
    }
    for flag in (flag for flag, is_needed in needed.items() if is_needed and not settings.get(flag)):
        yield at_key("command", "flag-missing", f"vLLM loads {start.served_name} only with {flag}. Add that.")


def _gpus_needed(settings: dict[str, Any]) -> int:
    """Returns the GPUs that one pod needs, or 0 where other machines may bring them."""
    if settings.get("--distributed-executor-backend") not in (None, "mp", "uni"):
        return 0
    sizes = ["--tensor-parallel-size", "--pipeline-parallel-size", "--prefill-context-parallel-size"]
    if [flag for flag in settings if flag.startswith("--data-parallel-")] == ["--data-parallel-size"]:
        sizes.append("--data-parallel-size")
    elif settings.get("--data-parallel-backend") == "ray":
        return 0
    return int(math.prod(settings.get(flag, 1) for flag in sizes) // (settings.get("--nnodes") or 1))
