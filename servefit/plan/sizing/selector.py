"""`resource.labelSelector` as plain labels, which is all that a node pool can be given."""

from servefit.problems import Diagnostics
from servefit.spec.resource import Resource


def plan_labels(resource: Resource, diagnostics: Diagnostics) -> dict[str, str]:
    selector = resource.label_selector
    labels = dict(selector.match_labels)
    for index, expression in enumerate(selector.match_expressions):
        path = f"resource.labelSelector.matchExpressions[{index}]"
        if expression.operator != "In" or len(set(expression.values)) != 1:
            diagnostics.error(path, "does not reduce to a label. Use `In` with exactly one value.")
        elif labels.setdefault(expression.key, expression.values[0]) != expression.values[0]:
            diagnostics.error(path, f"gives {expression.key} a second value. Keep one.")
    return labels
