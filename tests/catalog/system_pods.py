"""What the clouds' own pods request on a node: millicores and MiB, from public `kubectl describe node` outputs.

Of several outputs, each figure is the largest. None is derived from what servefit leaves free.
"""

EVERY_NODE = {
    "gcp": {
        "fluentbit-gke": (105, 230),
        "kube-proxy": (100, 0),
        "gke-metadata-server": (100, 100),
        "gke-metrics-agent": (21, 155),
        "node-local-dns": (30, 50),
        "netd": (8, 65),
        "ip-masq-agent": (10, 16),
        "collector": (5, 35),
        "Dataplane V2, beyond kube-proxy": (105, 0),
    },
    "azure": {
        "azure-cns": (65, 300),
        "azure-ip-masq-agent": (100, 50),
        "kube-proxy": (100, 0),
        "cloud-node-manager": (50, 50),
        "csi-azuredisk-node": (30, 60),
        "csi-azurefile-node": (40, 80),
        "azure-npm": (50, 300),
    },
}
# No output showed the memory that these ask for.
GPU_NODE = {"gcp": {"nvidia-gpu-device-plugin": (150, 0), "dcgm-exporter": (100, 0)}, "azure": {}}


def requested_by_system_pods(machine):
    """Return the CPUs and the GiB."""
    pods = EVERY_NODE[machine.cloud] | (GPU_NODE[machine.cloud] if machine.gpu else {})
    return sum(cpu for cpu, _ in pods.values()) / 1000, sum(mib for _, mib in pods.values()) / 1024
