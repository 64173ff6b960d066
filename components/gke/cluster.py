"""A new cluster with its network, and the kubeconfig of a new cluster or the user's."""

import functools
import json
from typing import Any

import pulumi
import pulumi_gcp as gcp
import pulumi_kubernetes
from pulumi_gcp import _utilities

from servefit.plan.clouds.gke.plan import Gke
from servefit.plan.clouds.pools import Pool
from servefit.spec.cluster import Cluster

from .account import GoogleProject
from .existing import UsersCluster
from .nodes import node_config

AUTH_PLUGIN = "gke-gcloud-auth-plugin"
NODE_RANGE = "10.0.0.0/20"  # GKE adds the range of the pods
# Of KServe, Knative and LeaderWorkerSet. On private nodes, GKE does not open these to the control plane.
WEBHOOK_PORTS = ["8443", "9443"]
PRIVATE_RANGES = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]


class ComputeResource(pulumi.CustomResource):
    """The same resource as a class of `pulumi_gcp.compute` makes, which takes 3 s to import."""

    def __init__(self, kind: str, name: str, inputs: dict[str, Any], opts: pulumi.ResourceOptions) -> None:
        token = f"gcp:compute/{kind[0].lower()}{kind[1:]}:{kind}"
        super().__init__(token, name, inputs, _utilities.get_resource_opts_defaults().merge(opts))


class Network(pulumi.ComponentResource):
    """A network for this cluster alone, as a project may have no default network."""

    def __init__(self, name: str, gke: Gke, project: GoogleProject, opts: pulumi.ResourceOptions) -> None:
        super().__init__("servefit:index:GkeNetwork", name, None, opts)

        def add(kind: str, **inputs: Any) -> ComputeResource:
            inputs |= {"name": gke.name, "project": project.id}
            return ComputeResource(kind, name, inputs, project.enabled(self))

        self.network = add("Network", autoCreateSubnetworks=False)
        inside = {"network": self.network.id, "region": gke.region}
        self.subnet = add("Subnetwork", **inside, ipCidrRange=NODE_RANGE, privateIpGoogleAccess=True)
        self.parts: list[pulumi.Resource] = [self.subnet]
        if gke.private_nodes:
            router = add("Router", **inside)
            nat = add(
                "RouterNat",
                router=router.id.apply(lambda path: path.rpartition("/")[2]),
                region=gke.region,
                natIpAllocateOption="AUTO_ONLY",
                sourceSubnetworkIpRangesToNat="ALL_SUBNETWORKS_ALL_IP_RANGES",
                # The default allows a node 64 connections to one address, which would cap the test of an endpoint.
                enableDynamicPortAllocation=True,
                enableEndpointIndependentMapping=False,
                minPortsPerVm=4096,
                maxPortsPerVm=32768,
            )
            webhooks = add(
                "Firewall",
                network=self.network.id,
                sourceRanges=PRIVATE_RANGES,
                allows=[{"protocol": "tcp", "ports": WEBHOOK_PORTS}],
            )
            self.parts += [nat, webhooks]
        self.register_outputs({})


class GkeCluster(pulumi.ComponentResource):
    id: pulumi.Input[str]
    version: pulumi.Output[str] | None = None  # of a cluster that the stack creates
    workload_pool: str | None
    kubeconfig: pulumi.Output[str]
    parts: list[pulumi.Resource]

    def __init__(
        self,
        name: str,
        gke: Gke,
        spec: Cluster,
        project: GoogleProject,
        network: Network | None,
        existing: UsersCluster | None,
        opts: pulumi.ResourceOptions,
        *,
        forgets_unreachable: bool,
    ) -> None:
        super().__init__("servefit:index:GkeCluster", name, None, opts)
        self._project = project
        config: pulumi.Input[str]
        if existing:
            self.id, self.workload_pool, self.parts = existing.id, existing.workload_pool, []
            config = _kubeconfig(existing.name, existing.host, existing.authority)
        else:
            assert gke.pools.system
            self.workload_pool = f"{project.id}.svc.id.goog"
            created = self._create(name, gke, gke.pools.system, spec, project, network)
            host = created.control_plane_endpoints_config.dns_endpoint_config.endpoint
            self.id, self.version, self.parts = created.id, created.master_version, [created]
            config = pulumi.Output.all(host, created.id).apply(lambda known: _kubeconfig(gke.name, known[0]))
            created.node_pools.apply(functools.partial(_warn_of_another_machine, gke.pools.system))
        self.kubeconfig = pulumi.Output.secret(config)
        self.provider = pulumi_kubernetes.Provider(
            name,
            kubeconfig=self.kubeconfig,
            # Or a new certificate would replace every object.
            cluster_identifier=existing.id if existing else None,
            delete_unreachable=forgets_unreachable or None,
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.register_outputs({})

    def principal(self, namespace: str, account: str) -> str:
        """A Kubernetes service account, as IAM names it."""
        pools = f"iam.googleapis.com/projects/{self._project.number}/locations/global/workloadIdentityPools"
        return f"principal://{pools}/{self.workload_pool}/subject/ns/{namespace}/sa/{account}"

    def _create(
        self,
        name: str,
        gke: Gke,
        system: Pool,
        spec: Cluster,
        project: GoogleProject,
        network: Network | None,
    ) -> "gcp.container.Cluster":
        return gcp.container.Cluster(
            name,
            project=project.id,
            name=gke.name,
            location=gke.location,
            # A new description replaces the cluster. Private nodes would otherwise stay so, and lose their NAT.
            description=f"servefit, with {'private' if gke.private_nodes else 'public'} nodes",
            resource_labels=gke.labels,
            deletion_protection=False,
            release_channel={"channel": "REGULAR"},
            # The pool that a cluster must be created with is kept for the system pods, so none is thrown away.
            initial_node_count=system.count,
            node_locations=[zone for zone in system.zones if zone != gke.location] or None,
            node_config=node_config(system, gke, project.nodes.email, workload_identity=True),
            network=network.network.id if network else spec.network,
            subnetwork=network.subnet.id if network else spec.subnet,
            networking_mode="VPC_NATIVE",
            datapath_provider="ADVANCED_DATAPATH" if gke.enforces_policies else None,  # Dataplane V2
            ip_allocation_policy={"stack_type": "IPV4"},
            private_cluster_config={"enable_private_nodes": gke.private_nodes},
            # The control plane has no address of its own. Google's front end lets through only whom IAM allows.
            control_plane_endpoints_config={
                "dns_endpoint_config": {"allow_external_traffic": True},
                "ip_endpoints_config": {"enabled": False},
            },
            workload_identity_config={"workload_pool": self.workload_pool},
            opts=pulumi.ResourceOptions(
                parent=self,
                depends_on=[*project.node_grants, *project.sweep, *(network.parts if network else ())],
                ignore_changes=["nodeConfig"],  # it is read back from whichever pool comes first
                delete_before_replace=True,
            ),
        )


def _warn_of_another_machine(system: Pool, pools: Any) -> None:
    """The cluster's first pool never changes. The plan knows that only once an `up` has got as far as the GPUs."""
    for pool in pools or ():
        if pool.name == "default-pool" and (machine := pool.node_config.machine_type) != system.machine_type:
            pulumi.log.warn(
                f"The system node stays on {machine}, with which the cluster was created, but the price and quota "
                f"shown are for {system.machine_type}. To change the node, destroy the stack first."
            )


def _kubeconfig(name: str, host: str, authority: str | None = None) -> str:
    """Return a kubeconfig that holds no token, so that it still works for a `destroy` next week."""
    cluster = {"server": f"https://{host}"} | ({"certificate-authority-data": authority} if authority else {})
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": AUTH_PLUGIN,
        "args": ["--use_application_default_credentials"],
        "installHint": f"Run `gcloud components install {AUTH_PLUGIN}`.",
        "provideClusterInfo": True,
    }
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"exec": plugin}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
    )
