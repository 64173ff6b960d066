"""Writes the table of a pod template's fields from an API server's OpenAPI document.

scripts/e2e exec kubectl get --raw /openapi/v3/api/v1 | python -m scripts.pod_fields
"""

import json
import sys

from servefit.plan.patches.fields import ROOT_TYPE, TABLE

SCALARS = ("Quantity", "IntOrString")
METADATA = {"annotations": "{}string", "labels": "{}string"}  # all that a template may set


def table_of(openapi):
    schemas, table = openapi["components"]["schemas"], {"ObjectMeta": METADATA}

    def type_of(field):
        if reference := field.get("allOf", [field])[0].get("$ref"):
            return named(reference.rpartition("/")[2])
        if field["type"] == "array":
            return f"[{field.get('x-kubernetes-patch-merge-key', '')}]{type_of(field['items'])}"
        if field["type"] == "object":
            return "{}" + type_of(field["additionalProperties"])
        return "|".join(field["enum"]) + "|" if "enum" in field else field["type"]

    def named(full_name):
        name, schema = full_name.rpartition(".")[2], schemas[full_name]
        if name not in table and name not in SCALARS:
            table[name] = {key: type_of(each) for key, each in schema["properties"].items()}
        return name

    named(f"io.k8s.api.core.v1.{ROOT_TYPE}")
    return table


if __name__ == "__main__":
    rows = sorted(table_of(json.load(sys.stdin)).items())
    TABLE.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(row)}' for name, row in rows) + "\n}\n")
