"""vLLM's flags with no stack around them, as `servefit fit` gets them. They are read as `extraArgs` is."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic.alias_generators import to_camel

from servefit.catalog import Catalog, Model
from servefit.engines.engine import UNSIZED
from servefit.engines.vllm import VLLM
from servefit.engines.vllm_parser import parse, settings_of
from servefit.engines.vllm_rules import objections
from servefit.fit import Launch
from servefit.plan.sizing.drafts import read_draft
from servefit.plan.sizing.extra_args import PATH, taken_options, vllm_words
from servefit.plan.sizing.vllm_features import read_features
from servefit.problems import Diagnostics


def with_flags(
    launch: Launch, items: Sequence[str], model: Model, catalog: Catalog, diagnostics: Diagnostics
) -> Launch:
    if launch.engine != "vllm":
        diagnostics.error(PATH, f"{items[0]:.100} is not known, and only vLLM's flags are read. Remove it.")
        return launch
    words, taken = vllm_words(items), taken_options(items, "vllm", diagnostics)
    for option, value in taken.items():
        if getattr(launch, option) not in (getattr(Launch(), option), value):
            diagnostics.error(
                f"inference.{to_camel(option)}", "it is given twice with different values. Keep one."
            )
    arguments = parse(words)
    reader = functools.partial(read_draft, catalog, Path.cwd(), None)
    reading = read_features(settings_of(arguments), os.environ, model, reader)
    reading.unsized += [
        f"the fit cannot size {each.written}"
        for each in arguments
        if VLLM.why_refused(each.name) == UNSIZED and not each.is_default
    ]
    for message in [*objections(["MODEL", *words], os.environ), *reading.faults]:
        diagnostics.error(PATH, message)
    for cause in reading.unsized:
        diagnostics.error(PATH, f"{cause}.")
    return replace(launch, features=reading.features, **taken)  # type: ignore[arg-type]
