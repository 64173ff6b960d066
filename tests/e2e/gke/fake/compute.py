"""Compute Engine: networks, quotas, and the machines of the node pools."""

import json
import re

from .core import CREATED, ApiError, Json, Request, delete, fault, find, get, insert, route, store

LINK = "https://www.googleapis.com/compute/v1/"
COLLECTION = "projects/%/(?:global|regions/%)/(?:networks|subnetworks|routers|firewalls)"
DEFAULTS: dict[str, Json] = {
    "networks": {"routingConfig": {"routingMode": "REGIONAL"}},
    "subnetworks": {"purpose": "PRIVATE", "stackType": "IPV4_ONLY"},
    "firewalls": {"direction": "INGRESS", "logConfig": {"enable": False}},
}
QUOTAS = ["CPUS", "CPUS_ALL_REGIONS", "SSD_TOTAL_GB", "GPUS_ALL_REGIONS", "NVIDIA_L4_GPUS"]


def _done(path: str) -> Json:
    return {"name": "operation", "status": "DONE", "targetLink": LINK + path}


@route(f"POST compute/({COLLECTION})")
def create(request: Request, collection: str) -> Json:
    path = f"{collection}/{request.body['name']}"
    links = {
        key: LINK + request.body[key].rpartition("/v1/")[2]
        for key in {"network", "region"} & set(request.body)
    }
    own = {"id": "1", "selfLink": LINK + path, "creationTimestamp": CREATED}
    insert(f"compute/{path}", DEFAULTS.get(collection.rpartition("/")[2], {}) | request.body | links | own)
    return _done(path)


@route(f"PATCH compute/({COLLECTION}/%)")
def patch(request: Request, path: str) -> Json:
    get(f"compute/{path}").update(request.body)
    return _done(path)


@route(f"DELETE compute/({COLLECTION}/%)")
def remove(_: Request, path: str) -> Json:
    for key, value in store.items():
        if key != f"compute/{path}" and f'{path}"' in json.dumps(value):
            raise ApiError(
                400, f"'{path}' is already being used by '{key}'", "resourceInUseByAnotherResource"
            )
    delete(f"compute/{path}")
    return _done(path)


@route("GET compute/projects/(%)(?:/regions/%)?")
def quotas(_: Request, project: str) -> Json:
    limits = [{"metric": metric, "limit": 10_000} for metric in QUOTAS]
    return {"name": project, "quotas": limits}


@route("GET compute/projects/owner/zones/us-central1-b/reservations/ours")
def reservation(_: Request) -> Json:
    held = {"count": "2", "inUseCount": "1", "instanceProperties": {"machineType": "a3-ultragpu-8g"}}
    return {"name": "ours", "specificReservationRequired": True, "specificReservation": held}


@route("GET compute/projects/%/zones/(%)/instanceGroupManagers")
def instance_groups(_: Request, zone: str) -> Json:
    groups = [
        {"name": url.rpartition("/")[2], "selfLink": url, "instanceGroup": url, "targetSize": pool["size"]}
        for pool in find("container/.+/nodePools/%").values()
        for url in pool["instanceGroupUrls"]
        if f"/zones/{zone}/" in url
    ]
    return {"items": groups}


@route("GET compute/projects/%/aggregated/instances")
def instances(request: Request) -> Json:
    wanted = dict(re.findall(r'labels\.([\w-]+) = "([^"]*)"', request.query["filter"]))
    items: Json = {}
    for pool in find("container/.+/nodePools/%").values():
        config = pool["config"]
        labels = config.get("resourceLabels", {}) | {"goog-k8s-node-pool-name": pool["name"]}
        node = {"name": f"gke-{pool['name']}", "machineType": config["machineType"], "labels": labels}
        for zone in pool["locations"] if wanted.items() <= labels.items() else ():
            items.setdefault(f"zones/{zone}", {"instances": []})["instances"] += [node] * pool["size"]
    return {"items": items}


@route("GET compute/projects/%/aggregated/disks")
def disks(request: Request) -> Json:
    labels = dict(re.findall(r'labels\.([\w-]+) = "([^"]*)"', request.query["filter"]))
    forgotten = [{"name": "forgotten", "labels": labels}] if fault("forgotten-disk") is not None else []
    return {"items": {"zones/us-central1-a": {"disks": forgotten}}}
