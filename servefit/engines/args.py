"""The one reader of an engine's flags: those of `extraArgs`, of a plain `vllm serve` and of `servefit fit`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from servefit.catalog import Model
from servefit.engines import ENGINES
from servefit.engines.adapters import adapter_flags
from servefit.engines.launcher import UNSIZED, Argument, Launcher
from servefit.engines.model_files import ModelFiles
from servefit.engines.runtimes import runs_vllms_image, vllm_version_of
from servefit.engines.vllm import VLLM
from servefit.engines.vllm_features import ParsedFeatures, read_features
from servefit.engines.vllm_parser import model_first, parse, parser_errors, settings_of
from servefit.engines.words import ServeCommand, flag_groups, serve_command, why_malformed
from servefit.fit import EngineArgs
from servefit.fit.launch import AUTO
from servefit.fit.weights import as_loaded
from servefit.problems import Diagnostics
from servefit.spec.inference import EngineOptions, Inference
from servefit.stackfile.errors import problems_of

EXTRA_ARGS, COMMAND = "inference.extraArgs", "inference.command"
SKIP_FIT = (
    "A stack can serve it without checking the fit: name its machine, and set `inference.skipFit: true`."
)
UNSIZED_VARIABLES = ("CUDA_VISIBLE_DEVICES", "VLLM_PP_LAYER_PARTITION")


@dataclass(frozen=True)
class ParsedArgs:
    launch: EngineArgs = field(default_factory=EngineArgs)  # for the fit
    passed_on: tuple[list[str], ...] = ()  # each flag of `extraArgs` that stands for no key, with its values
    adapter_flags: tuple[str, ...] = ()
    command: ServeCommand | None = None
    unsized: str | None = None  # why the fit cannot follow that command

    @property
    def follows_command(self) -> bool:
        return bool(self.command and not self.unsized)


@dataclass(frozen=True)
class ArgsReader:
    inference: Inference
    engine: str
    model: Model | None
    files: ModelFiles
    diagnostics: Diagnostics

    def read(self, weights: str = "", env: Mapping[str, str] | None = None) -> ParsedArgs:
        """Merges the keys and the flags. A `command` is followed only if it serves these `weights`."""
        inference = self.inference
        keys = {
            each.name: getattr(inference, each.name) for each in fields(EngineArgs) if each.name != "features"
        }
        version = vllm_version_of(inference) or inference.engine_version
        by_keys = replace(
            EngineArgs(**keys), engine=self.engine, engine_version=version and version.removeprefix("v")
        )
        if not inference.command:
            self._check_keys()
            return self._extra_args(by_keys, inference.env if env is None else env)
        command = serve_command(inference)
        return self._command(by_keys, command, weights) if command else ParsedArgs(by_keys)

    @property
    def _launcher(self) -> Launcher:
        return ENGINES[self.engine]

    @property
    def _given_keys(self) -> dict[str, Any]:
        return self.inference.model_dump(by_alias=False, exclude_defaults=True)

    def _check_keys(self) -> None:
        launcher, error = self._launcher, self.diagnostics.error
        for key in filter(self._given_keys.__contains__, launcher.ignored_options):
            error(
                f"inference.{to_camel(key)}", f"{self.engine} would ignore it. Remove it.", code="no-effect"
            )
        for variable in self.inference.env:
            role = launcher.role_of(flag := launcher.flag_of_variable(variable) or "")
            if role.key or role.is_reserved or (role.code and not self.inference.skip_fit):
                reason = f"set `{to_camel(role.key)}` instead" if role.key else role.reason
                message = f"the engine reads it as {flag}: {reason}."
                error(f"inference.env.{variable}", message, code=role.code or "flag-reserved")

    def _extra_args(self, by_keys: EngineArgs, env: Mapping[str, str]) -> ParsedArgs:
        launcher, given = self._launcher, self._given_keys
        taken, passed_on = self._sorted_items()
        for key, value in taken.items():
            if key in given and value not in (given[key], None, AUTO):  # those two leave it to the key
                message = f"asks for {value}, but `{to_camel(key)}` is {given[key]}. Keep one of them."
                self.diagnostics.error(EXTRA_ARGS, message, code="flag-conflict")
        arguments = [argument for group in passed_on for argument in launcher.read(group)]
        added = []
        if launcher is VLLM:  # its dotted flags add up, so they are read together
            words = [word for group in passed_on for word in group]
            added = adapter_flags(self.inference, settings_of(parse(words)), self.files, self.diagnostics)
            arguments = parse([*words, *added])
        parsed = self._features(arguments, env, EXTRA_ARGS)
        for cause in () if self.inference.skip_fit else (*self._unsized(arguments), *parsed.unsized):
            self.diagnostics.error(EXTRA_ARGS, f"{cause}. {SKIP_FIT}", code=UNSIZED.code)
        by_flags = {key: value for key, value in taken.items() if key not in given}
        return ParsedArgs(replace(by_keys, features=parsed.features, **by_flags), passed_on, tuple(added))

    def _sorted_items(self) -> tuple[dict[str, Any], tuple[list[str], ...]]:
        """Returns the values of the flags that stand for a key, by that key, and the other flags."""
        launcher, taken, passed_on = self._launcher, dict[str, object](), []
        for group in flag_groups(self.inference.extra_args):
            if message := why_malformed(group) or _hides_a_role(launcher, group):
                self.diagnostics.error(EXTRA_ARGS, message, code="flag-malformed")
                continue
            argument, *rest = launcher.read(launcher.format(group))
            if not (key := launcher.key_of(argument)):
                passed_on.append(launcher.format(group))
                continue
            # These never reach the engine, so a key's own spelling, such as `--enforce-eager=true`, will do.
            value = " ".join(group[1:]) if rest or (argument.error and group[1:]) else argument.value
            if argument.name not in launcher.taken_flags:  # it is turned off
                value = "" if group[1:] else False
            if taken.setdefault(key, value) != value:
                message = f"{group[0]} is given twice with different values. Keep one."
                self.diagnostics.error(EXTRA_ARGS, message, code="flag-conflict")
        values, errors = _as_keys(taken, launcher)
        for message in errors:
            self.diagnostics.error(EXTRA_ARGS, f"{message}.", code="flag-value")
        return values, tuple(passed_on)

    def _command(self, by_keys: EngineArgs, command: ServeCommand, weights: str) -> ParsedArgs:
        arguments = parse(model_first(command.words))
        settings = settings_of(arguments)
        taken = {
            key: settings[flag] for flag, key in VLLM.taken_flags.items() if settings.get(flag) is not None
        }
        values, errors = _as_keys(taken, VLLM)
        if unsized := next(self._unfollowed(command, arguments, weights), None) or next(iter(errors), None):
            return ParsedArgs(by_keys, command=command, unsized=unsized)
        parsed = self._features(arguments, command.env, COMMAND)
        if parsed.unsized or not self.model:
            return ParsedArgs(by_keys, command=command, unsized=parsed.unsized[0])
        left_to_vllm = EngineArgs(
            engine_version=by_keys.engine_version,
            max_model_len=as_loaded(self.model, parsed.features).max_context,
            gpu_memory_utilization=AUTO,
            tensor_parallel=1,
            pipeline_parallel=1,
            features=parsed.features,
        )
        launch = replace(left_to_vllm, **values)
        for key in VLLM.taken_flags.values():
            value = getattr(launch, key)
            if self._given_keys.get(key, value) != value and (key, value) != ("max_model_len", AUTO):
                message = "the fit follows the flags of `command`, which do not say the same. Remove this."
                self.diagnostics.warn(f"inference.{to_camel(key)}", message, code="flag-conflict")
        return ParsedArgs(launch, command=command)

    def _unfollowed(self, command: ServeCommand, arguments: list[Argument], weights: str) -> Iterator[str]:
        """Yields the reasons why the fit cannot follow a command."""
        inference, settings = self.inference, settings_of(arguments)
        served = next((argument.value for argument in arguments if not argument.name), None)
        if inference.skip_fit:
            yield "`skipFit` is set"
        if self._launcher is not VLLM or not runs_vllms_image(inference):
            yield "your image may hold any version of vLLM"
        if not self.model or served != weights or settings.get("--revision") != inference.revision:
            yield "it does not name the weights of `preset` or `model`"
        elif settings.get("--quantization") not in (None, "fp8") and not self.model.quantization:
            yield "the fit cannot size this --quantization"
        if any(parser_errors(command.words, command.env)):
            yield f"vLLM {VLLM.version} does not take its flags"
        yield from self._unsized(arguments)
        yield from (f"the fit cannot size {name}" for name in UNSIZED_VARIABLES if name in command.env)

    def _unsized(self, arguments: Sequence[Argument]) -> Iterator[str]:
        for argument in arguments:
            role = self._launcher.role_of(argument.name)
            unsized = role.code == UNSIZED.code or (role.unsized_in_command and self.inference.command)
            if unsized and not argument.is_default and not role.is_harmless(argument.value, self.model):
                yield f"the fit cannot size {argument.written}"

    def _features(self, arguments: Sequence[Argument], env: Mapping[str, str], path: str) -> ParsedFeatures:
        parsed = ParsedFeatures()
        if self._launcher is VLLM:
            parsed = read_features(settings_of(arguments), env, self.model, self.files)
        for message in parsed.errors:
            self.diagnostics.error(path, message, code="bad-feature")
        changes: dict[str, Any] = dict(
            filter(None, (self._launcher.role_of(each.name).sets for each in arguments))
        )
        if (rate := self.inference.acceptance_rate) and (speculation := parsed.features.speculation):
            changes["speculation"] = replace(speculation, acceptance=rate)
        elif rate and not parsed.errors and not parsed.unsized:
            message = "it has no effect without speculative decoding. Remove it, or add --speculative-config."
            self.diagnostics.error("inference.acceptanceRate", message, code="no-effect")
        return replace(parsed, features=replace(parsed.features, **changes))


def _hides_a_role(launcher: Launcher, group: list[str]) -> str | None:
    """Returns an error for an item that the engine may read as a flag that servefit must see."""
    first, *rest = launcher.read(launcher.format(group))
    if launcher.key_of(first):
        return None
    for argument in rest:
        if key := launcher.key_of(argument):
            return f"{argument.written} stands for `{to_camel(key)}`. Give it its own item."
    seen = [*launcher.taken_flags, *(flag for flag, role in launcher.roles.items() if role.code)]
    longer = [flag for flag in seen if flag.startswith(first.name)]
    if longer and first.name.startswith("--") and not first.known and not launcher.role_of(first.name).code:
        return f"{first.written} may be read as {longer[0]}. Write the flag in full."
    return None


def _as_keys(taken: dict[str, Any], launcher: Launcher) -> tuple[dict[str, Any], list[str]]:
    """Checks the flags' values as their keys are checked, and returns them with the errors."""
    any_context = {"max_model_len": AUTO} if launcher is VLLM and taken.get("max_model_len") == AUTO else {}
    bare = [key for key, value in taken.items() if value is True and key != "enforce_eager"]
    values = {key: "" if key in bare else value for key, value in taken.items() if key not in any_context}
    try:
        options = EngineOptions.model_validate(values)
    except ValidationError as error:
        found = problems_of(error, EngineOptions)
        return {}, [f"the value given for {to_camel(each.path)} is wrong: {each.message}" for each in found]
    return {key: getattr(options, key) for key in values} | any_context, []


def for_a_stack(items: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the words of vLLM's flags that `extraArgs` may hold, and the names of the flags that it may not."""
    kept, dropped = list[str](), list[str]()
    for group in map(VLLM.format, flag_groups(items)):
        argument = VLLM.read(group)[0]
        if VLLM.role_of(argument.name).is_reserved:
            dropped.append(argument.written)
        else:
            kept += group
    return kept, dropped
