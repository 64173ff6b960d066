"""What the user asks of the engine, with the flags of `extraArgs` or `command` taken into account."""

from dataclasses import fields

from pydantic.alias_generators import to_camel

from servefit.engines import ENGINES, Engine
from servefit.engines.engine import UNSIZED
from servefit.engines.runtimes import vllm_version_of
from servefit.fit import Launch
from servefit.fit.launch import AUTO
from servefit.plan.applicability import engine_of
from servefit.plan.sizing import extra_args
from servefit.plan.sizing.own_command import read_command
from servefit.plan.sizing.source import Source
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference
from servefit.spec.stack import Spec


def plan_launch(spec: Spec, diagnostics: Diagnostics, source: Source | None) -> Launch:
    """The values for the fit to check."""
    inference, name = spec.inference, engine_of(spec)
    engine = ENGINES[name]
    given = inference.model_dump(by_alias=False, exclude_defaults=True)
    values = {
        field.name: getattr(inference, field.name) for field in fields(Launch) if field.name != "features"
    }
    if not inference.command:
        for option in filter(given.__contains__, engine.ignored_options):
            diagnostics.error(f"inference.{to_camel(option)}", f"{name} would ignore it. Remove it.")
        _check_variables(inference, engine, diagnostics)
        values |= {"features": source.features} if source else {}
        for option, value in extra_args.taken_options(inference.extra_args, name, diagnostics).items():
            if option not in given:
                values[option] = value
            elif value not in (given[option], None, AUTO):  # those two leave the choice to the key
                message = f"asks for {value}, but `{to_camel(option)}` is {given[option]}. Keep one of them."
                diagnostics.error(extra_args.PATH, message)
    elif source and (command := read_command(inference, source)) and not command.unsized:
        values |= command.options | {"features": source.features}
        for option, value in command.options.items():
            if given.get(option, value) != value and (option, value) != ("max_model_len", AUTO):
                message = "the fit follows the flags of `command`, which do not say the same. Remove this."
                diagnostics.warn(f"inference.{to_camel(option)}", message)
    version = vllm_version_of(inference) or inference.engine_version
    values |= {"engine": name, "engine_version": version and version.removeprefix("v")}
    return Launch(**values)


def _check_variables(inference: Inference, engine: Engine, diagnostics: Diagnostics) -> None:
    for variable in inference.env:
        flag = engine.flag_of_variable(variable) or ""
        option = engine.taken_flags.get(flag)
        reason = f"set `{to_camel(option)}` instead" if option else engine.why_refused(flag)
        if reason and not (reason == UNSIZED and inference.skip_fit):
            diagnostics.error(f"inference.env.{variable}", f"the engine reads it as {flag}: {reason}.")
