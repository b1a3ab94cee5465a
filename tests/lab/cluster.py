"""Fills an empty hub with a cluster."""

import json
import os
import sys
import threading
from functools import partial

from tests.lab import (
    bmc,
    control_plane,
    environment,
    hardware,
    hub,
    images,
    inventory,
    kubelet,
    mig_manager,
    node_disk,
    object_store,
    power,
    ssh,
)
from tests.lab.control_plane import Api, has_condition
from tests.lab.errors import KubeletError, LabError
from tests.lab.operators import Operators
from tests.lab.paths import CHECKOUT, HOME, OPT, TOOLS, state_folder
from tests.lab.pki import Authority
from tests.lab.processes import in_parallel, wait_until
from tests.lab.shape import Node, Shape

_TOOLS = ("etcdctl", "kubectl", "rclone", "torchrun")
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
# Dozens of kubelets that start together starve the API server, until its requests time out.
_BOOTING = threading.Semaphore(8)


def start(shape: Shape, crd_manifests: dict[str, bytes], operators: Operators | None) -> None:
    variables = environment.for_daemons()
    os.environ.clear()
    os.environ.update(variables)
    os.umask(0o022)
    HOME.mkdir(0o700)
    TOOLS.mkdir()
    for name in _TOOLS:
        (TOOLS / name).symlink_to(OPT / "bin" / name)
    ssh.create_client_key()

    if shape.kubernetes:
        start_nodes = partial(_start_kubernetes, shape, crd_manifests, operators)
    else:
        start_nodes = partial(_start_bare_nodes, shape)
    in_parallel(
        start_nodes,
        object_store.start,
        lambda: inventory.create(shape, object_store.inventory_variables()),
    )
    hub.start_server("bmc", ["-m", bmc.__name__], {"PYTHONPATH": str(CHECKOUT)}, sys.executable)
    hub.check_servers()


def _install_nodes(shape: Shape, authority: Authority | None) -> None:
    for node in shape.nodes:
        node_disk.install(node, shape, authority)


def _start_bare_nodes(shape: Shape) -> None:
    _install_nodes(shape, None)
    in_parallel(*(partial(power.on, node) for node in shape.nodes))


def _start_kubernetes(
    shape: Shape, crd_manifests: dict[str, bytes], operators: Operators | None
) -> None:
    authority = Authority()
    api = Api(authority)
    in_parallel(
        partial(control_plane.start_api, authority, api),
        partial(_install_nodes, shape, authority if shape.kubelets else None),
        *([images.build] if shape.kubelets else []),
    )
    # Kubelets start after the API server, or they would back off for seconds before registering.
    in_parallel(
        partial(control_plane.start_controllers, authority, api, watches_nodes=shape.kubelets),
        control_plane.start_dns,
        partial(_establish_crds, api, crd_manifests),
        *(partial(_join if shape.kubelets else _register, api, node) for node in shape.nodes),
    )
    authority.write_kubeconfig(mig_manager.KUBECONFIG, control_plane.LAB_USER)
    hub.start_server(
        "mig-manager", ["-m", mig_manager.__name__], {"PYTHONPATH": str(CHECKOUT)}, sys.executable
    )
    if operators:
        operators.start(authority, api)


def _establish_crds(api: Api, manifests: dict[str, bytes]) -> None:
    def is_established(name: str) -> bool:
        return has_condition(api.get(f"{_CRDS}/{name}"), "Established")

    for name, manifest in manifests.items():
        api.apply(f"{_CRDS}/{name}", manifest)
    for name in manifests:
        failure = f"the CRD {name} is not established; see {state_folder()}/logs/kube-apiserver.log"
        wait_until(partial(is_established, name), failure)


def _join(api: Api, node: Node) -> None:
    path = f"/api/v1/nodes/{node.name}"
    log = state_folder() / f"logs/{node.name}/kubelet.log"

    def takes_pods() -> bool:
        found = api.get(path)
        return has_condition(found, "Ready") and found["spec"].get("taints") == [kubelet.GPU_TAINT]

    try:
        with _BOOTING:
            power.on(node)
            wait_until(
                lambda: api.answers(path) and takes_pods(), f"{node.name} is not Ready; see {log}"
            )
    except LabError as error:
        raise KubeletError(str(error)) from error
    resources = hardware.resources(hardware.gpus_of(node))
    api.merge(f"{path}/status", {"status": {"capacity": resources, "allocatable": resources}})


def _register(api: Api, node: Node) -> None:
    """What a kubelet would have said, once."""
    path = f"/api/v1/nodes/{node.name}"
    resources = hardware.resources(hardware.gpus_of(node))
    power.on(node)
    metadata = {
        "name": node.name,
        "labels": {**hardware.operator_labels(node), "kubernetes.io/hostname": node.name},
    }
    api.apply(path, json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).encode())
    api.merge(path, {"spec": {"taints": [kubelet.GPU_TAINT]}})
    resources |= {"cpu": "128", "memory": "1Ti", "pods": "110"}
    status = {
        "capacity": resources,
        "allocatable": resources,
        "addresses": [{"type": "InternalIP", "address": node.ip}],
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    api.merge(f"{path}/status", {"status": status})
