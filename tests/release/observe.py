"""What today's code offers and registers, in the form that a release's records have."""

import argparse
import contextlib
import importlib
import inspect
import json
import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from servefit.cli.main import COMMANDS
from servefit.stackfile.config import parse_config
from servefit.stackfile.schema import spec_schema
from servefit.testing import aks, run_program
from tests.components.clouds import gke
from tests.components.clouds.aks import CLUSTER
from tests.components.clouds.shipped import without_secrets
from tests.release.released import upgraded
from tests.stacks import ROOT, shipped_config

THEIR_AKS = {
    "/resourceGroups/theirs/.*/managedClusters/mine": CLUSTER,
    "/mine/agentPools": {"value": []},
    "/listClusterUserCredential": {"kubeconfigs": [{"value": aks.encoded(aks.KUBECONFIG)}]},
}
RUNNERS = {"gke": gke.run, "aks": partial(aks.run, api=THEIR_AKS)}
ON_THIS_COMPUTER = ("LocalProcess", "Ready", "LoadRun")  # their inputs hold its paths and ports


def config_keys():
    """Each key's path, and `path=value` for each value of a choice."""
    schema = spec_schema()

    def below(node, path):
        node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        yield from (f"{path}={value}" for value in node.get("enum", ()))
        for option in node.get("anyOf", ()):
            yield from below(option, path)
        children = {"*": node.get("items") or node.get("additionalProperties")}
        for key, child in (children | node.get("properties", {})).items():
            if isinstance(child, dict):
                yield f"{path}.{key}"
                yield from below(child, f"{path}.{key}")

    return sorted({key.lstrip(".") for key in below(schema, "")})


def command_flags():
    """Each command, with each of its flags and the position of each other argument."""
    found = []
    for name in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"servefit.cli.{name.replace('-', '_')}").add_arguments(parser)
        found += [f"{name} #{index}" for index, _ in enumerate(parser._get_positional_actions(), 1)]
        for action in parser._get_optional_actions():
            endings = [f" {choice}" for choice in action.choices or ()] or [" VALUE" * (action.nargs != 0)]
            found += [f"{name} {flag}{ending}" for flag in action.option_strings for ending in endings]
    return sorted(found)


def library_names():
    """What `servefit.components` exports, with the names of each one's parameters."""
    package = importlib.import_module("servefit.components")
    exported = {name: getattr(package, name) for name in package.__all__}
    calls = {name: each.__init__ if inspect.isclass(each) else each for name, each in exported.items()}
    parameters = {
        name: inspect.signature(call, follow_wrapped=False).parameters.keys() - {"self"}
        for name, call in calls.items()
    }
    return sorted([*parameters, *(f"{name}({each}=)" for name in parameters for each in parameters[name])])


def documented_imports(root=ROOT):
    """The dotted names that the manual gives for use in programs."""
    text = "".join(page.read_text() for page in [root / "README.md", *root.glob("docs/*.md")])
    imports = re.findall(r"^from (servefit\S*) import (.*)", text, re.MULTILINE)
    named = re.findall(r"`(servefit\.(?!dev\b)[\w.]+)", text)
    return sorted({*named, *(f"{module}.{name}" for module, names in imports for name in names.split(", "))})


def interface():
    return {"config": config_keys(), "commands": command_flags(), "library": library_names()}


def run_case(file, **options):
    """Runs a stack file, or a user's program, under mocks."""
    name = file.stem.removeprefix("Pulumi.")
    if file.suffix == ".py":
        with TemporaryDirectory() as folder:
            return run_program({}, stack=name, main=upgraded(file, Path(folder)), **options)
    config = shipped_config(file)
    run = RUNNERS.get(parse_config(config).cluster.provider, run_program)
    with contextlib.chdir(file.parent):
        return run(config, main=ROOT / "__main__.py", stack=name, **options)


def described(resource):
    request, inputs = resource.request, without_secrets(resource.inputs)
    if "kind" in inputs and resource.type.startswith("kubernetes:"):
        inputs = _fixed_fields(inputs)
    elif resource.type.endswith(ON_THIS_COMPUTER):
        inputs = dict.fromkeys(inputs) | {"__provider": inputs["__provider"]}
    return {
        "provider": request.provider.rpartition("::")[0],
        "retained": request.retainOnDelete,
        "inputs": json.loads(json.dumps(inputs, sort_keys=True, default=lambda asset: "[file]")),
    }


def _fixed_fields(body):
    """What Kubernetes cannot change in place. A Job is left out: replacing it only runs the test again."""
    metadata, spec = body["metadata"], body.get("spec", {})
    fields = {
        "name": metadata["name"],
        "namespace": metadata.get("namespace"),
        "selector": spec.get("selector") if body["kind"] != "Service" else None,
        "clusterIP": spec.get("clusterIP"),
        "roleRef": body.get("roleRef"),
        "mode": metadata.get("annotations", {}).get("serving.kserve.io/deploymentMode"),
    }
    return {key: value for key, value in fields.items() if value}
