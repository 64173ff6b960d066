"""The model together with what its flags and adapters add to it."""

import functools
from dataclasses import replace

from servefit.engines.vllm_parser import parse, settings_of
from servefit.load.config.places import is_bucket
from servefit.plan.applicability import engine_of
from servefit.plan.context import Context
from servefit.plan.sizing import extra_args, own_command
from servefit.plan.sizing.adapters import adapter_flags
from servefit.plan.sizing.drafts import read_draft
from servefit.plan.sizing.source import SKIP_FIT, Source, hub_token, plan_source, require_token
from servefit.plan.sizing.vllm_features import read_features
from servefit.plan.sizing.weights import is_mounted


def plan_served(context: Context, *, served: bool = True) -> Source | None:
    """None after a problem with the model. See `plan_source` for `served`."""
    source, inference = plan_source(context, served=served), context.spec.inference
    if not source or not source.weights or engine_of(context.spec) != "vllm":
        return source
    if not inference.command:
        words, env = extra_args.vllm_words(inference.extra_args), inference.env
        source = replace(source, adapter_flags=tuple(adapter_flags(context, settings_of(parse(words)))))
        settings, path = settings_of(parse([*words, *source.adapter_flags])), extra_args.PATH
    elif (command := own_command.read_command(inference, source)) and not command.unsized:
        settings, env, path = command.settings, command.env, own_command.PATH
    else:
        return source
    reader = functools.partial(read_draft, context.catalog, context.stack.root, hub_token(context))
    reading = read_features(settings, env, source.model, reader)
    for fault in reading.faults:
        context.diagnostics.error(path, fault)
    if not inference.command and not inference.skip_fit:
        for cause in reading.unsized:
            context.diagnostics.error(path, f"{cause}. {SKIP_FIT}")
    features = replace(reading.features, overrides="") if reading.unsized else reading.features
    if served and features.speculation and (draft := features.speculation.draft):
        _check_reach(context, path, draft.repo, draft.gated)
    return replace(source, features=features, unsized=next(iter(reading.unsized), None))


def _check_reach(context: Context, path: str, draft: str, gated: bool) -> None:
    inference = context.spec.inference
    if gated:
        require_token(context.spec, context.stack, context.diagnostics, draft)
    if is_bucket(draft):
        message = (
            "a server takes only its model from a bucket. Name the draft's Hugging Face id, or mount it."
        )
        context.diagnostics.error(path, message)
    if draft.startswith("/") and not context.computer and not is_mounted(inference, draft):
        message = (
            f"the server cannot see the draft's folder {draft} on this computer. Mount it at the same path "
            "with `data` or `dataDirs`, or name a Hugging Face id."
        )
        context.diagnostics.error(path, message)
