"""Plans the running Pulumi stack, before any resource is registered."""

import importlib
import os
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pulumi
from pulumi.runtime import config as runtime_config
from pulumi.runtime import mocks, settings

from servefit.catalog import ModelNotFound
from servefit.catalog.bucket import READ_BUCKET
from servefit.plan import Nodes, Plan, Stack, make_plan
from servefit.plan.clouds.cloud import STACK_TAG
from servefit.plan.context import DEFAULT_INSTANCE
from servefit.plan.deployed import VARIANT_VARIABLE, Deployed
from servefit.plan.describe import as_lines
from servefit.problems import InputError
from servefit.spec.clouds import CLOUD_OF
from servefit.spec.stack import Spec
from servefit.stackfile.config import parse_config, provider_config

STASH_TYPE = "pulumi:index:Stash"


def plan_stack(spec: Spec | None = None, instance: str = DEFAULT_INSTANCE) -> Plan:
    """Plans `spec`, or else the stack's `servefit:` config. Each plan in a program needs its own `instance`."""
    config = _config()
    try:
        spec = spec or parse_config(config, list(filter(runtime_config.is_config_secret, config)))
        plan = make_plan(spec, stack_for(instance, spec.cluster.provider))
    except InputError as error:
        raise refused(error) from None
    announce(plan)
    return plan


def stack_for(instance: str, provider: str = "kubernetes") -> Stack:
    """Returns the running stack, with what it last deployed for this `instance`."""
    _end_quietly_when_interrupted()
    state = read_state()
    stack = Stack(
        name=pulumi.get_stack(),
        project=pulumi.get_project(),
        instance=instance,
        provider_config=provider_config(_config()),
        deployed=_last_deployed(state, instance),
        varied=tuple(os.environ.get(VARIANT_VARIABLE, "").split()),
        bucket_stand_in=_folder_for_bucket if _is_mocked() else None,
    )
    # A program may have several pools, and another's must not stand for this one's.
    described = {urn: str(resource.get("outputs")) for urn, resource in state.items()}
    others = {urn for urn, text in described.items() if STACK_TAG in text and stack.resource_name not in text}
    return replace(
        stack, pool_health=_pool_health({urn: state[urn] for urn in state.keys() - others}, provider)
    )


def _is_mocked() -> bool:
    return isinstance(settings.get_monitor(), mocks.MockMonitor)


def _folder_for_bucket(url: str) -> str:
    answer = pulumi.runtime.invoke(READ_BUCKET, {"url": url}).value or {}
    if not answer.get("folder"):
        raise ModelNotFound(
            f"no bucket is read under Pulumi's mocks. Answer the call {READ_BUCKET} with a `folder` that holds "
            f"the files of {url}, or give it in `run_program`'s `buckets`."
        )
    return str(answer["folder"])


def _end_quietly_when_interrupted() -> None:
    """After a failed step the engine interrupts its Python host, whose traceback would bury the cause."""
    is_the_host = any("pulumi-language-python-exec" in word for word in sys.orig_argv)
    if is_the_host and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _config() -> dict[str, str]:
    """Returns every key, since pulumi.Config reads single ones and could not find a mistyped one."""
    return runtime_config.get_config_env() | runtime_config.CONFIG.get()


def announce(plan: Plan) -> None:
    for warning in plan.warnings:
        pulumi.log.warn(str(warning))
    pulumi.log.info("\n".join(as_lines(plan)))


def refused(error: InputError, what: str = "this stack, and changed nothing") -> pulumi.RunError:
    """Returns the exception to raise, since a program that logs an error and returns deletes its stack."""
    return pulumi.RunError(f"servefit refused {what}.\n{error}")


def remember(plan: Nodes, parent: pulumi.Resource, after: Sequence[pulumi.Resource] = ()) -> pulumi.Resource:
    """Records what the next plan of this stack starts from."""
    opts = pulumi.ResourceOptions(parent=parent, depends_on=list(after))
    return pulumi.Stash(f"{plan.stack.instance}-deployed", input=plan.deployed.model_dump_json(), opts=opts)


def remember_serving(plan: Plan, parent: pulumi.Resource, after: Sequence[pulumi.Resource]) -> None:
    """Records a revision once it has served, since a canary beside one that never did takes every request."""
    if revision := plan.server.stable_revision:
        opts = pulumi.ResourceOptions(parent=parent, depends_on=list(after))
        pulumi.Stash(f"{plan.stack.instance}-serving", input=revision, opts=opts)


def _last_deployed(state: dict[str, Any], instance: str) -> Deployed | None:
    """Reads the last record from the state, and not from stack outputs, which a failed update does not save."""
    stashed = {
        urn.rpartition(f"{STASH_TYPE}::")[2]: resource["outputs"]["input"]
        for urn, resource in state.items()
        if f"{STASH_TYPE}::{instance}-" in urn
    }
    deployed = Deployed.from_stashes(stashed, instance)
    return deployed.without_choices() if deployed and os.environ.get(VARIANT_VARIABLE) else deployed


def _pool_health(state: dict[str, Any], provider: str) -> dict[str, bool]:
    if provider not in CLOUD_OF or not state:
        return {}
    try:
        ask = getattr(importlib.import_module(f".{provider}", __package__), "pool_health", None)
        return dict(ask(state)) if ask else {}
    except ModuleNotFoundError:  # `prepare_site` says what to install
        return {}


def read_state() -> dict[str, Any]:
    stack = "/".join([pulumi.get_organization() or "organization", pulumi.get_project(), pulumi.get_stack()])
    # A file backend fails a read that meets the engine's first write, which is that of the stack itself.
    root = pulumi.runtime.get_root_resource()
    inputs = {"stackName": root.urn.apply(lambda _: stack) if root else stack}
    try:
        state = pulumi.runtime.invoke("pulumi:pulumi:readStackResourceOutputs", inputs).value
    except Exception as error:  # the SDK has no narrower type
        raise InputError.at(
            "state", f"cannot be read: {error}. Try again.", code="state-unreadable"
        ) from None
    return (state or {}).get("outputs") or {}
