"""The model and the engine's arguments of a spec that has no stack around it, as `servefit fit` has."""

from collections.abc import Mapping

from servefit.catalog import Catalog, ModelError, Preset, UnknownArchitecture
from servefit.engines import ENGINES
from servefit.engines.args import EXTRA_ARGS, SKIP_FIT, ArgsReader
from servefit.engines.checks import other_version, report_parser_errors
from servefit.engines.launcher import Argument, FlagRole, Launcher, flags
from servefit.engines.model_files import ModelFiles
from servefit.engines.vllm import VLLM
from servefit.engines.vllm_parser import parser_errors
from servefit.fit import EngineArgs
from servefit.problems import Diagnostics, did_you_mean
from servefit.spec.stack import Spec


def read_served(
    spec: Spec, catalog: Catalog, diagnostics: Diagnostics, env: Mapping[str, str]
) -> tuple[Preset, EngineArgs] | None:
    """Returns None if the model cannot be read. `env` stands in for `inference.env`."""
    inference, files = spec.inference, ModelFiles(catalog)
    if not (preset := _find(spec, files, diagnostics)):
        return None
    args = ArgsReader(inference, inference.engine or "vllm", preset.model, files, diagnostics).read(env=env)
    launch, words = args.launch, [word for group in args.passed_on for word in group]
    launcher = ENGINES[launch.engine]
    if launcher is not VLLM:
        for group in args.passed_on:
            _check_unparsed(launcher, launcher.read(group)[0], diagnostics)
    elif words:
        limits = flags({"--max-num-seqs": launch.max_num_seqs, "--max-model-len": launch.max_model_len})
        errors = parser_errors(["MODEL", *limits, *words], env)
        report_parser_errors(other_version(launch.engine_version), EXTRA_ARGS, errors, diagnostics)
    return preset, launch


def _check_unparsed(launcher: Launcher, argument: Argument, diagnostics: Diagnostics) -> None:
    """Reports a flag that the fit does not follow, of an engine whose parser servefit has no table of."""
    role = launcher.role_of(argument.name)
    if role == FlagRole():
        message = f"{argument.written:.100} is not checked for this engine, and is taken to change no memory."
        diagnostics.warn(EXTRA_ARGS, message, code="flag-unchecked")
    elif role.is_reserved:
        diagnostics.error(EXTRA_ARGS, f"{argument.written} cannot be passed: {role.reason}.", code=role.code)


def _find(spec: Spec, files: ModelFiles, diagnostics: Diagnostics) -> Preset | None:
    inference = spec.inference
    name = (inference.preset.name if inference.preset else inference.model or "").strip()
    try:
        return files.catalog.preset(name) or Preset(name, files.model(name, inference.revision))
    except ModelError as error:
        hint = "" if "/" in name else did_you_mean(name, files.catalog.presets)
        if isinstance(error, UnknownArchitecture):
            hint = f" {SKIP_FIT}"
        diagnostics.error("inference.model", f"{error}{hint}", code="model-unreadable")
        return None
