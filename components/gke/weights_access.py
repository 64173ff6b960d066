"""Lets the server's pods read the folders that hold their weights, and nothing else of those buckets."""

import pulumi

from servefit.plan.clouds.gke.plan import Gke
from servefit.plan.names import digest
from servefit.plan.server.weights import BucketAccess

from .cluster import GkeCluster
from .results_store import bucket_grant, within


class WeightsAccess(pulumi.ComponentResource):
    def __init__(
        self, name: str, access: BucketAccess, gke: Gke, cluster: GkeCluster, opts: pulumi.ResourceOptions
    ) -> None:
        super().__init__("servefit:index:GkeWeightsAccess", name, None, opts)
        member = cluster.principal(access.namespace, access.account)
        for folder in dict.fromkeys(access.folders.values()):
            own_name = f"{name}-{digest([folder.bucket, folder.path], 6)}"
            bucket_grant(own_name, gke, cluster, member, folder.bucket, "objectViewer", within(folder), self)
        self.register_outputs({})
