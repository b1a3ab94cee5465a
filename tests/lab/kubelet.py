"""The settings of a node's kubelet, containerd and pod network."""

import json
from pathlib import Path

from tests.lab import hardware, images
from tests.lab.debian import CNI_PLUGINS
from tests.lab.paths import OPT, write
from tests.lab.pki import Authority
from tests.lab.shape import HUB_IP, Node

PORT = 10250
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}

_SETTINGS = Path("/etc/kubernetes")
_CONTAINERD_CONFIG = f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.SANDBOX}"
restrict_oom_score_adj = true
disable_apparmor = true  # it would load a profile into the machine's kernel

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{CNI_PLUGINS}"
"""


def arguments(node: Node) -> list[str]:
    labels = ",".join(f"{name}={value}" for name, value in hardware.operator_labels(node).items())
    return [
        f"--config={_SETTINGS}/kubelet.json",
        f"--kubeconfig={_SETTINGS}/kubeconfig",
        f"--node-ip={node.ip}",
        f"--node-labels={labels}",
    ]


def install(root: Path, node: Node, authority: Authority) -> None:
    settings = root / _SETTINGS.relative_to("/")
    write(settings / "ca.pem", authority.certificate)
    authority.issue(node.name, addresses=[node.name, node.ip]).save(settings / "serving.pem")
    authority.write_kubeconfig(settings / "kubeconfig", f"system:node:{node.name}", "system:nodes")
    write(settings / "kubelet.json", json.dumps(_kubelet_config(), indent=2))
    write(root / "etc/containerd/config.toml", _CONTAINERD_CONFIG)
    write(root / "etc/cni/net.d/10-lab.conflist", json.dumps(_pod_network(node), indent=2))
    (root / "usr/local/bin/kubelet").symlink_to(OPT / "bin/kubelet")


def _kubelet_config() -> dict[str, object]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": f"{_SETTINGS}/ca.pem"}},
        "tlsCertFile": f"{_SETTINGS}/serving.pem",
        "tlsPrivateKeyFile": f"{_SETTINGS}/serving.pem",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "registerWithTaints": [GPU_TAINT],
        "clusterDNS": [HUB_IP],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "cgroupDriver": "cgroupfs",
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        # The disk is the machine's, and a collected image could not be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }


def _pod_network(node: Node) -> dict[str, object]:
    addresses = {
        "type": "host-local",
        "subnet": node.pod_network,
        "routes": [{"dst": "0.0.0.0/0"}],
        "dataDir": "/run/cni/networks",  # leases end with a power-off
    }
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
    return {"cniVersion": "0.4.0", "name": "lab", "plugins": [bridge]}
