"""A Pulumi program that plans a stack for real, and then "creates" its cluster and its pool as files."""

from pathlib import Path

import pulumi
from pulumi.dynamic import CreateResult, Resource

from servefit.providers.base import StatelessProvider, fail, replace_if_changed


class PaperProvider(StatelessProvider):
    """A file named no-delete-X makes the deletion of X fail. The diary lists the steps."""

    def create(self, props):
        self._note("create", props)
        return CreateResult(props["name"], props)

    def diff(self, _id, olds, news):
        return replace_if_changed(olds, news, "name")

    def delete(self, _id, props):
        if Path(props["folder"], f"no-delete-{props['name']}").exists():
            fail("permission denied")
        self._note("delete", props)

    def _note(self, verb, props):
        with Path(props["folder"], "diary").open("a") as diary:
            print(verb, props["name"], file=diary)


class Paper(Resource):
    pass


def main():
    from components.planning import plan_stack, remember
    from tests.runner.fake_pulumi import result_for

    plan = plan_stack()

    def paper(role, name, *after):
        inputs = {"name": name, "folder": str(plan.stack.root)}
        return Paper(PaperProvider(), role, inputs, pulumi.ResourceOptions(depends_on=list(after)))

    cluster = paper("cluster", "cluster")
    paper("bucket", "bucket")
    pool = paper("pool", plan.compute.instance_type, cluster)
    remember(plan, pool, [pool])
    pulumi.export("result", pool.id.apply(lambda _: result_for(plan).model_dump(mode="json")))
