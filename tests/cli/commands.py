"""What the tests of the commands share."""

import sys
from pathlib import Path

from servefit.plan.clouds.stock import sold_out
from servefit.providers.notices import Notice, post
from tests.runner.fake_pulumi import fails_with

L4, BIG_L4, A100 = "g2-standard-8", "g2-standard-16", "a2-highgpu-1g"
SERVEFIT = Path(sys.executable).with_name("servefit")


def names_in(document):
    return [each["name"] for each in document["runs"]]


def sell_out(pulumi, zones):
    """Gives the zones that are then tried."""
    tried = []

    def create_pool(plan):
        pool = plan.cloud.pools.gpu
        tried.append(pool.zones[0][-1])
        if tried[-1] in zones:
            said = sold_out(pool, plan.cloud.region, plan.cloud.other_zones, plan.compute.machines_that_fit())
            post(Notice("sold-out", said, tuple(plan.cloud.other_zones)))
            fails_with('created in the error state "ERROR"')()

    pulumi.during[f"up a {L4}"] = create_pool
    return tried


def errors_of(document):
    """The code and the path of each error that a command printed as JSON."""
    return {(each["code"], each["path"]) for each in document["problems"]}
