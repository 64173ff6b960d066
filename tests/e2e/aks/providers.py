"""Stand-ins for pulumi-azure-native and pulumi-kubernetes. The engine attaches to them in the tests' process."""

import contextlib
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import grpc
from google.protobuf import empty_pb2, json_format
from google.rpc import status_pb2
from grpc_status import rpc_status
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as pb

from servefit.testing import aks
from tests.e2e.aks.subscription import PATHS, Failed, Refused, id_of

# Besides the parts of a resource's path and its location. From the real provider's replacement.go.
REPLACED_BY = {
    "ManagedCluster": r"dnsPrefix|nodeResourceGroup|linuxProfile.*"
    r"|networkProfile\.(networkPlugin.*|networkPolicy|networkDataplane|.*Cidr|dnsServiceIP|outboundType)",
    "AgentPool": "vmSize|gpuInstanceProfile",
    "RoleAssignment": "principalId|scope|roleAssignmentName",
}
DRAWN_NAMES = {"ResourceGroup": "resourceGroupName", "RoleAssignment": "roleAssignmentName"}


def plain(struct):
    return json_format.MessageToDict(struct)


def changed_paths(old, new, path=""):
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            each for key in old | new for each in changed_paths(old.get(key), new.get(key), f"{path}.{key}")
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for at in range(len(old)) for each in changed_paths(old[at], new[at], f"{path}[{at}]")]
    return [path[1:]] if old != new else []


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    def GetPluginInfo(self, request, context):
        return plugin_pb2.PluginInfo(version=version(f"pulumi-{self.package}"))

    def Attach(self, request, context):
        return empty_pb2.Empty()

    Cancel = Attach

    def Configure(self, request, context):
        return pb.ConfigureResponse()


class AzureNative(Provider):
    package = "azure-native"

    def __init__(self, subscription):
        self._subscription = subscription

    def Invoke(self, request, context):
        answers = {
            "getClientConfig": {
                "subscriptionId": aks.SUBSCRIPTION.rpartition("/")[2],
                "objectId": "the-deployer",
            },
            "getClientToken": {"token": aks.AZURE_TOKEN},
            "listManagedClusterUserCredentials": {
                "kubeconfigs": [{"name": "a", "value": aks.encoded(aks.KUBECONFIG)}]
            },
        }
        return pb.InvokeResponse(**{"return": answers[request.tok.rpartition(":")[2]]})

    def Check(self, request, context):
        inputs = plain(request.news)
        if key := DRAWN_NAMES.get(_kind(request)):
            inputs[key] = plain(request.olds).get(key) or request.name + uuid.uuid4().hex[:8]
        return pb.CheckResponse(inputs=inputs)

    def Diff(self, request, context):
        kind, paths = _kind(request), changed_paths(plain(request.old_inputs), plain(request.news))
        named = ["location", "resourceGroupName", *re.findall("{(.*?)}", PATHS.get(kind, ""))]
        replaces = [each for each in paths if each in named or re.fullmatch(REPLACED_BY.get(kind, ""), each)]
        return pb.DiffResponse(
            changes="DIFF_SOME" if paths else "DIFF_NONE",
            replaces=replaces,
            deleteBeforeReplace=bool(replaces) and kind not in DRAWN_NAMES,
            hasDetailedDiff=True,
            detailedDiff={
                each: {"kind": "UPDATE_REPLACE" if each in replaces else "UPDATE"} for each in paths
            },
        )

    def Create(self, request, context):
        id_ = id_of(_kind(request), plain(request.properties))
        if id_ in self._subscription.resources:
            context.abort(grpc.StatusCode.UNKNOWN, f"cannot create already existing resource '{id_}'")
        return pb.CreateResponse(id=id_, properties=self._put(request, plain(request.properties), context))

    def Update(self, request, context):
        return pb.UpdateResponse(properties=self._put(request, plain(request.news), context))

    def Delete(self, request, context):
        self._subscription.delete(request.id)
        return empty_pb2.Empty()

    def _put(self, request, inputs, context):
        id_ = id_of(_kind(request), inputs)
        try:
            self._subscription.put(_kind(request), inputs)
        except Refused as refusal:
            context.abort(grpc.StatusCode.UNKNOWN, str(refusal))
        except Failed as failure:
            outputs, status = (
                self._subscription.resources[id_].outputs,
                status_pb2.Status(code=2, message=str(failure)),
            )
            status.details.add().Pack(
                pb.ErrorResourceInitFailed(id=id_, properties=outputs, inputs=inputs, reasons=[str(failure)])
            )
            context.abort_with_status(rpc_status.to_status(status))
        return self._subscription.resources[id_].outputs


class Kubernetes(Provider):
    """It runs nothing. An object lasts as long as the cluster that it was put on."""

    package = "kubernetes"

    def __init__(self, subscription):
        self._subscription, self._objects, self.reachable = subscription, {}, True

    def of_kind(self, kind):
        return [
            body
            for body, cluster in self._objects.values()
            if body["kind"] == kind and cluster == self._cluster
        ]

    @property
    def _cluster(self):
        return [each.added["identity"] for each in self._subscription.of_kind("ManagedCluster").values()]

    def DiffConfig(self, request, context):
        differs = "clusterIdentifier" in changed_paths(plain(request.old_inputs), plain(request.news))
        return pb.DiffResponse(replaces=(["clusterIdentifier"] if differs else []))

    def Check(self, request, context):
        return pb.CheckResponse(inputs=request.news)

    def Diff(self, request, context):
        return pb.DiffResponse()  # the engine then compares the inputs

    def Create(self, request, context):
        return pb.CreateResponse(id=request.name, properties=self._put(request, request.properties, context))

    def Update(self, request, context):
        return pb.UpdateResponse(properties=self._put(request, request.news, context))

    def Delete(self, request, context):
        self._reach(context)
        self._objects.pop(request.urn, None)
        return empty_pb2.Empty()

    def _put(self, request, inputs, context):
        self._reach(context)
        body = plain(inputs)
        body["metadata"]["uid"] = str(uuid.uuid5(uuid.NAMESPACE_URL, request.urn))
        self._objects[request.urn] = body, self._cluster
        return body

    def _reach(self, context):
        if not (self.reachable and self._cluster):
            context.abort(grpc.StatusCode.UNKNOWN, "the Kubernetes cluster is unreachable")


def _kind(request):
    return request.type.rpartition(":")[2]


@contextlib.contextmanager
def attached(*providers):
    """Gives the environment that leads the engine to them."""
    with contextlib.ExitStack() as stack:
        ports = []
        for provider in providers:
            server = grpc.server(ThreadPoolExecutor(16))
            provider_pb2_grpc.add_ResourceProviderServicer_to_server(provider, server)
            ports.append(f"{provider.package}:{server.add_insecure_port('127.0.0.1:0')}")
            server.start()
            stack.callback(server.stop, 0)
        yield {"PULUMI_DEBUG_PROVIDERS": ",".join(ports)}
