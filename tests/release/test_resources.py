"""Today's code, run on the state that a release left, keeps every resource and replaces none."""

import base64
import json

import dill
import pulumi
import pytest

from servefit.plan.deployed import Deployed
from servefit.testing import READ_STATE, run_program
from tests.release.aliases import successors
from tests.release.observe import described, run_case
from tests.release.released import COMMITS, cases_of
from tests.release.whole import lost

each_case = pytest.mark.parametrize(
    "file",
    [file for commit in COMMITS for file in cases_of(commit)],
    ids=lambda file: f"{file.parents[1].name}-{file.stem}",
)
# Inputs that may differ, by the end of a type. Any other is taken to replace its resource, until its provider's
# source shows that it does not.
MAY_DIFFER = {
    ":Stash": {"input"},
    ":CloudBuild": {"image"},  # new code is a new image, in the same registry
    ":AcrBuild": {"tag", "abac"},  # the build asks the registry for its mode
    ":providers:kubernetes": {"deleteUnreachable"},  # only another cluster replaces objects
    ":AgentPool": {"tags"},  # not in azure-native's replacement.go, and `az aks nodepool update` takes them
}


def record_of(file):
    return json.loads(file.with_suffix(".json").read_text())


def stashes_in(resources):
    return {urn: each["inputs"] for urn, each in resources.items() if "pulumi:index:Stash::" in urn}


def broken(old, program):
    """Each resource that the update would delete or replace, with the cause."""
    now = successors(program.resources, old)
    old_urns = {resource.urn: urn for urn, resource in now.items()}
    found = {urn: "deleted" for urn in old if urn not in now}
    for urn, resource in now.items():
        before, after = old[urn], described(resource)
        free = {"__provider"}.union(
            *(keys for end, keys in MAY_DIFFER.items() if resource.type.endswith(end))
        )
        keys = {*before["inputs"], *after["inputs"]} - free
        changed = [key for key in sorted(keys) if before["inputs"].get(key) != after["inputs"].get(key)]
        changed += ["provider"] * (old_urns.get(after["provider"], after["provider"]) != before["provider"])
        changed += ["retainOnDelete"] * (before["retained"] != after["retained"])
        if changed:
            found[urn] = f"changed: {', '.join(changed)}"
    return found


@each_case
def test_an_upgrade_keeps_every_resource_and_output(file):
    record = record_of(file)
    stashes = stashes_in(record["resources"])
    state = {urn: {"type": "pulumi:index:Stash", "outputs": inputs} for urn, inputs in stashes.items()}
    program = run_case(file, invokes={READ_STATE: {"outputs": state}})
    assert program.error is None
    assert broken(record["resources"], program) == {}
    assert set(record["outputs"]) - set(program.outputs) == set()


@each_case
def test_the_last_deployed_record_opens_whole(file):
    stashes = stashes_in(record_of(file)["resources"])
    texts = [inputs["input"] for urn, inputs in stashes.items() if urn.endswith("-deployed")]
    assert [lost(json.loads(text), Deployed.read(text)) for text in texts] == [[]] * max(1, len(texts))


@pytest.mark.parametrize("commit", COMMITS)
def test_the_dynamic_providers_in_a_state_still_load(commit):
    """Pulumi deletes a dynamic resource with the provider that the state holds, as an import path."""
    inputs = [each["inputs"] for file in cases_of(commit) for each in record_of(file)["resources"].values()]
    pickles = {each["__provider"] for each in inputs if "__provider" in each}
    assert len(pickles) >= 5
    for text in pickles:
        assert isinstance(dill.loads(base64.b64decode(text)), pulumi.dynamic.ResourceProvider)


@pytest.mark.parametrize(
    ("name", "aliases", "size", "causes"),
    [
        ("old", [], 1, []),
        ("new", [], 1, ["deleted", "deleted"]),
        ("new", [pulumi.Alias(name="old")], 1, []),
        ("new", [pulumi.Alias(name="old")], 2, ["changed: size"]),
    ],
)
def test_the_comparison_sees_a_rename_and_follows_an_alias(name, aliases, size, causes):
    def build(name, aliases, size):
        group = pulumi.ComponentResource(
            "test:index:Group", name, None, pulumi.ResourceOptions(aliases=aliases)
        )
        pulumi.CustomResource(
            "test:index:Pool", f"{name}-pool", {"size": size}, pulumi.ResourceOptions(parent=group)
        )

    old = {each.urn: described(each) for each in run_program({}, main=lambda: build("old", [], 1)).resources}
    assert list(broken(old, run_program({}, main=lambda: build(name, aliases, size))).values()) == causes
