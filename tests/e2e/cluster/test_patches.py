"""Patches and their table of fields, against Kubernetes' own code."""

import json

import pytest

from scripts.pod_fields import table_of
from servefit.plan.objects import all_objects
from servefit.plan.patches.fields import TABLE
from servefit.plan.patches.patch import merged
from tests.e2e.cluster.kube import DRY_RUN, apply, kubectl, list_of
from tests.plan.rules.servers import KINDS, planned, sidecar
from tests.stacks import the

PATCHES = [
    {"securityContext": {"runAsUser": 1}, "enableServiceLinks": None, "nodeSelector": {"a": "b"}},
    {"volumes": [{"name": "servefit-cache", "emptyDir": None, "secret": {"secretName": "a"}}]},
    {"volumes": [{"name": "servefit-shm", "$patch": "delete"}, {"name": "new", "emptyDir": {}}]},
    {"volumes": [{"$patch": "replace"}, {"name": "only", "emptyDir": {}}]},
    {
        "containers": [
            {"name": "agent", "image": "a", "args": ["b"]},
            {
                "name": "server",
                "command": ["replaced"],
                "env": [{"name": "HF_HOME", "value": "/a"}, {"name": "NEW", "value": "b"}],
                "ports": [{"containerPort": 8000, "protocol": "TCP"}, {"containerPort": 1}],
                "volumeMounts": [{"mountPath": "/cache", "readOnly": True}],
                "readinessProbe": {"$patch": "replace", "exec": {"command": ["true"]}},
                "resources": {"limits": {"cpu": "7"}, "$patch": "replace"},
            },
        ]
    },
]


def in_any_order(value):
    """Kubernetes puts a list's new items first, and servefit puts them last."""
    if isinstance(value, list):
        return sorted(map(in_any_order, value), key=json.dumps)
    return {key: in_any_order(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


def test_the_table_of_fields_is_the_api_servers():
    assert json.loads(TABLE.read_text()) == table_of(
        json.loads(kubectl("get", "--raw", "/openapi/v3/api/v1"))
    )


@pytest.mark.parametrize("spec", PATCHES)
def test_a_patch_merges_as_kubectl_merges_it(spec):
    deployment, patch = the(planned().server.objects, "Deployment"), {"spec": spec}
    text = json.dumps({"spec": {"template": patch}})
    theirs = json.loads(kubectl("patch", "--local", "-f-", "-ojson", "--patch", text, given=deployment))
    assert in_any_order(merged(deployment["spec"]["template"], patch)) == in_any_order(
        theirs["spec"]["template"]
    )


def test_the_api_server_takes_every_kind_of_patched_server(add_ons):
    pod = sidecar(cpu=0.1)["spec"] | {
        "tolerations": [{"operator": "Exists"}],
        "securityContext": {"runAsUser": 1},
    }
    rules = {"pods": {"all": {"spec": pod}}, "labels": {"team": "ml"}}
    cluster = {"namespace": "default", "networkPolicy": True}
    objects = [each for kind in KINDS for each in all_objects(planned(kind, cluster=cluster, **rules))]
    for each in objects:
        each["metadata"].pop("ownerReferences", None)  # their uids come from a deployment
    apply(list_of({json.dumps(each): each for each in objects}.values()), DRY_RUN)
