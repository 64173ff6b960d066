"""The settings that repeat a run."""

import copy
import itertools
import json
import shlex
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from servefit.load.config.keys import dig
from servefit.load.config.workload import Workload
from servefit.report.loaded import LoadedResult
from servefit.spec.flags import flags_for
from servefit.stackfile.pulumi_yaml import as_yaml


def stack_file(loaded: LoadedResult) -> str:
    """As the user wrote it, but with the seed and the machine that were chosen for them."""
    run, stack, server = loaded.result.run, loaded.context.stack, loaded.context.server
    if stack and stack.config:
        config = copy.deepcopy(stack.config)
    elif stack:  # it was too long to record
        config = {"loadTest": copy.deepcopy(run.workload)}
    else:
        inference = {"endpoint": run.url, "servedModelName": run.model, "engine": run.engine}
        config = {
            "cluster": {"provider": "local"},
            "inference": {key: value for key, value in inference.items() if value},
            "loadTest": copy.deepcopy(run.workload) | {"protocol": run.protocol, "workers": run.workers or 1},
        }
    _section(_section(config, "loadTest"), "prompts")["seed"] = run.seed
    if run.protocol == "openai-completions":  # left unnamed, it would be chat wherever that works
        config["loadTest"]["protocol"] = run.protocol
    if stack and stack.config and stack.provider != "local" and server and server.machine:
        _section(config, "resource")["instanceType"] = server.machine
    return as_yaml({"config": {f"servefit:{key}": value for key, value in config.items()}})


def rate_command(loaded: LoadedResult, rate: float | None = None) -> str:
    """Return the command that repeats the test at a rate or, without one, finds the highest rate."""
    run, stack = loaded.result.run, loaded.context.stack
    if not rate and not loaded.targets:  # a search needs targets
        rate = float(f"{loaded.requests_per_s:.3g}")
    load = (
        {"stages": [{"rate": rate}], "search": None} if rate else {"stages": None, "search": {"by": "rate"}}
    )
    if stack:
        settings = {f"loadTest.{key}": value for key, value in load.items()}
        for key in stack.varied:  # the stack's file lacks these
            if not f"{key}.".startswith(tuple(f"{each}." for each in settings)):
                settings[key] = dig(stack.config, *key.split("."))
        options = [("--vary", f"{key}={json.dumps(value)}") for key, value in settings.items()]
        return shlex.join(["servefit", "run", stack.name, *itertools.chain(*options)])
    test = run.workload
    with suppress(ValidationError):  # a newer release's settings are passed on as they are
        test = Workload.model_validate(test).model_dump(mode="json", exclude_defaults=True)
    test = test | load
    model = ["--model", run.model] if run.model else []
    return shlex.join(["servefit", "bench", run.url, *model, *flags_for(test)])


def facts(loaded: LoadedResult) -> dict[str, str]:
    run, stack, server = loaded.result.run, loaded.context.stack, loaded.context.server
    known = {
        "Run": f"{run.id}, {run.status}",
        "Stack": stack and ", ".join(filter(None, [stack.name, stack.provider, stack.location])),
        "Server": f"{run.url}, {run.protocol}{', streamed' if run.streamed else ''}",
        "Image": server and server.image,
        "Command": server and shlex.join(server.command),
        "Prompts": run.prompts.source,
        "Tokenizer": run.tokenizer,
        "Versions": ", ".join(f"{name} {version}" for name, version in run.versions.items()),
    }
    return {label: str(value) for label, value in known.items() if value}


def _section(parent: dict[str, Any], key: str) -> dict[str, Any]:
    found = parent.get(key)
    section: dict[str, Any] = found if isinstance(found, dict) else {}
    parent[key] = section
    return section
