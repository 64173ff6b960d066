"""Each cloud lets the server's pods read their model's folder, before any GPU bills."""

import pytest

from components.aks.account import Role
from servefit.testing import aks, gke
from tests.buckets import model_in
from tests.components.clouds.aks import ACCOUNT, NOT_FOUND, cluster_with, error_of, grants_in, on_aks
from tests.components.clouds.gke import stack_with

GS, AZ = "gs://models", "az://models@data.blob.core.windows.net"
PATHS = ("", "/llama/v3", "/llama/v4")
BLOBS = "Microsoft.Storage/storageAccounts/blobServices/containers/blobs"
STORAGE = {"/storageAccounts": {"value": [{"id": ACCOUNT, "name": "data"}]}, "/containers/models": {}}
ALONE = {"loadTest": None}


@pytest.fixture(scope="module")
def buckets(tmp_path_factory):
    folder = model_in(tmp_path_factory.mktemp("model"))
    return {bucket + path: folder for bucket in (GS, AZ) for path in PATHS}


def serving(bucket, path="/llama/v3", **more):
    return {"preset": None, "model": bucket + path, **more}


def with_canary(bucket):
    canary = {"model": f"{bucket}/llama/v4", "trafficPercent": 10}
    return {
        "inference": serving(bucket, kserve={"mode": "Knative", "canary": canary}),
        "resource": {"count": 2},
    }


def pod_and_account(program):
    server = program.one(":Deployment").inputs
    pod = server["spec"]["template"]
    account = program.one(":ServiceAccount").inputs["metadata"]
    assert (account["name"], account["namespace"]) == (
        pod["spec"]["serviceAccountName"],
        server["metadata"]["namespace"],
    )
    return pod, account


def waits_for(program, kind, grant):
    return grant.urn in program.waits_for(program.one(kind))


@pytest.mark.parametrize(("path", "prefix"), [("/llama/v3", "llama/v3/"), ("", "")])
def test_gke_lets_the_servers_account_read_the_folder(buckets, path, prefix):
    program = gke.run(stack_with(inference=serving(GS, path), **ALONE), buckets=buckets)
    grant, (_, account) = program.one(":BucketIAMMember"), pod_and_account(program)
    assert (grant.inputs["bucket"], grant.inputs["role"]) == ("models", "roles/storage.objectViewer")
    assert grant.inputs["member"] == (
        f"principal://iam.googleapis.com/projects/{gke.NUMBER}/locations/global/workloadIdentityPools/"
        f"{gke.PROJECT}.svc.id.goog/subject/ns/{account['namespace']}/sa/{account['name']}"
    )
    within = f'resource.name.startsWith("projects/_/buckets/models/objects/{prefix}")'
    assert grant.inputs["condition"]["expression"] == within
    assert waits_for(program, ":NodePool", grant)
    assert waits_for(program, ":Deployment", grant)


def test_aks_lets_the_servers_account_read_the_folder(buckets):
    program = aks.run(on_aks(inference=serving(AZ), **ALONE), api=STORAGE, buckets=buckets)
    grant, (pod, account) = program.one(":RoleAssignment"), pod_and_account(program)
    assert grants_in(program) == {
        ("the-server", Role.BLOB_READER): f"{ACCOUNT}/blobServices/default/containers/models"
    }
    within = (
        f"((!(ActionMatches{{'{BLOBS}/read'}})) OR (@Resource[{BLOBS}:path] StringStartsWith 'llama/v3/'))"
    )
    assert (grant.inputs["condition"], grant.inputs["conditionVersion"]) == (within, "2.0")
    trust = program.one(":FederatedIdentityCredential").inputs
    assert trust["subject"] == f"system:serviceaccount:{account['namespace']}:{account['name']}"
    assert trust["issuer"] == aks.ISSUER
    assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert {"name": "AZURE_CLIENT_ID", "value": "the-servers-client-id"} in pod["spec"]["initContainers"][0][
        "env"
    ]
    assert waits_for(program, ":AgentPool", grant)
    assert waits_for(program, ":Deployment", grant)


def test_a_model_that_takes_a_whole_container_needs_no_condition(buckets):
    program = aks.run(on_aks(inference=serving(AZ, ""), **ALONE), api=STORAGE, buckets=buckets)
    assert {"condition", "conditionVersion"}.isdisjoint(program.one(":RoleAssignment").inputs)


def test_a_canarys_folder_is_granted_too(buckets):
    program = gke.run(stack_with(**with_canary(GS), **ALONE), buckets=buckets)
    ends = [each.inputs["condition"]["expression"][-5:-3] for each in program.of_type(":BucketIAMMember")]
    assert sorted(ends) == ["v3", "v4"]
    program = aks.run(on_aks(**with_canary(AZ), **ALONE), api=STORAGE, buckets=buckets)
    assert (
        f"'llama/v3/' OR @Resource[{BLOBS}:path] StringStartsWith 'llama/v4/'"
        in program.one(":RoleAssignment").inputs["condition"]
    )


@pytest.mark.parametrize("preview", [False, True])
def test_the_server_and_the_load_test_have_an_identity_each(buckets, preview):
    config = on_aks(inference=serving(AZ), labels={"team": "ml"})
    program = aks.run(config, api=STORAGE, buckets=buckets, preview=preview)
    identities = [each.inputs for each in program.of_type(":UserAssignedIdentity")]
    assert len({each["resourceName"] for each in identities}) == 2
    assert [each["tags"]["team"] for each in identities] == ["ml", "ml"]


def test_the_users_own_account_gets_no_grant(buckets):
    changes = ALONE | {"cluster": {"namespace": "default"}}
    program = gke.run(stack_with(inference=serving(GS, serviceAccount="default"), **changes), buckets=buckets)
    assert (program.error, program.of_type(":BucketIAMMember")) == (None, [])
    program = aks.run(on_aks(inference=serving(AZ, serviceAccount="default"), **changes), buckets=buckets)
    assert (program.error, program.of_type(":RoleAssignment")) == (None, [])


@pytest.mark.parametrize(
    ("invokes", "words"),
    [
        ({gke.GET_BUCKET: {"uniformBucketLevelAccess": False}}, "inference.model: workload identity needs"),
        (
            {gke.GET_CLUSTER: gke.their_cluster(workloadIdentityConfigs=[])},
            "by which the server reads its weights. Run `gcloud container clusters",
        ),
        (
            {gke.GET_CLUSTER: gke.their_cluster(nodePools=[gke.their_pool(workloadMetadataConfigs=[])])},
            "resource.existingPool: theirs has no workload identity",
        ),
        ({}, None),
    ],
)
def test_gke_refuses_what_would_keep_the_pods_out(buckets, invokes, words):
    theirs = {"cluster": {"existing": "prod"}, "resource": {"existingPool": "theirs"}}
    program = gke.run(stack_with(inference=serving(GS), **theirs, **ALONE), invokes=invokes, buckets=buckets)
    if words:
        assert words in error_of(program)
    else:
        assert waits_for(program, ":Deployment", program.one(":BucketIAMMember"))


def test_aks_refuses_what_would_keep_the_pods_out(buckets):
    config = on_aks(
        inference=serving(AZ), cluster={"existing": {"name": "mine", "resourceGroup": "theirs"}}, **ALONE
    )
    api = {"/managedClusters/mine": cluster_with(securityProfile={}), "/containers/models": NOT_FOUND}
    said = error_of(aks.run(config, api=STORAGE | api, buckets=buckets))
    assert "has no workload identity, by which the server reads its weights." in said
    assert "inference.model: ResourceNotFound" in said


def test_a_program_under_mocks_opens_no_bucket():
    assert "`run_program`'s `buckets`" in error_of(gke.run(stack_with(inference=serving(GS))))
