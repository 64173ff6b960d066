"""The user's labels on a cloud's resources, checked against that cloud's rules."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from servefit.problems import Diagnostics

STACK_TAG = "servefit-stack"
KEPT_FREE = 10  # of a resource's labels, for those that servefit and the cloud add


@dataclass(frozen=True)
class LabelRules:
    """Those that go beyond Kubernetes' own."""

    cloud: str
    key: str  # a pattern, as are `value` and `reserved`
    value: str
    described: str
    reserved: str
    most: int


GCP_LABELS = LabelRules(
    cloud="Google Cloud",
    key="[a-z][-a-z0-9_]{0,62}",
    value="[-a-z0-9_]{0,63}",
    described="only lowercase letters, digits, hyphens and underscores, and a key starts with a letter",
    reserved="goog-.*",
    most=64,
)
AZURE_TAGS = LabelRules(
    cloud="Azure",
    key="[^/]+",
    value=".*",
    described="no slash in a key",
    reserved="(microsoft|azure|windows|aks-managed).*",
    most=50,
)


def cloud_labels(
    own: Mapping[str, str], stack_name: str, rules: LabelRules, diagnostics: Diagnostics
) -> dict[str, str]:
    """With the label by which servefit finds the stack's resources."""
    if len(own) > (most := rules.most - KEPT_FREE):
        diagnostics.error(
            "labels", f"has {len(own)} labels, and on {rules.cloud} the limit is {most}. Remove some."
        )
    seen: dict[str, str] = {}
    for key, value in own.items():
        if re.fullmatch(f"servefit-.*|{rules.reserved}", key, re.IGNORECASE):
            diagnostics.error("labels", f"{key} is reserved by servefit or {rules.cloud}. Use another key.")
        elif not re.fullmatch(rules.key, key) or not re.fullmatch(rules.value, value):
            diagnostics.error(
                "labels",
                f"{key}={value} cannot go on resources of {rules.cloud}, which allows {rules.described}. Change "
                "it, or put it on the pods alone, in `metadata.labels` of a patch under `pods`.",
            )
        elif (other := seen.setdefault(key.lower(), key)) != key:
            diagnostics.error("labels", f"{rules.cloud} reads {other} and {key} as the same key. Keep one.")
    return {**own, STACK_TAG: stack_name}
