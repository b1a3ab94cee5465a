"""The pod that the collection runs on a GPU node, whether it trains or probes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from .._common.foreign import AnsibleData, KubeObject
from .quantity import checked

GPU = "nvidia.com/gpu"

POD_OPTIONS: AnsibleData = {
    "image_pull_secrets": {"type": "list", "elements": "str", "default": [], "no_log": False},
    "tolerations": {"type": "list", "elements": "dict", "default": []},
    "runtime_class": {"type": "str"},
    "priority_class": {"type": "str"},
    "privileged": {"type": "bool", "default": False},
    "network_attachment": {"type": "str"},
    "rdma_resource": {"type": "str", "default": "nvidia.com/hostdev"},
    "rdma_per_node": {"type": "int"},
    "shm_size": {"type": "str", "default": "16Gi"},
    "env": {"type": "dict", "default": {}},
    "host_mounts": {
        "type": "list",
        "elements": "dict",
        "default": [],
        "options": {
            "host_path": {"type": "str", "required": True},
            "mount_path": {"type": "str", "required": True},
            "read_only": {"type": "bool", "default": True},
        },
    },
}


class HostMount(TypedDict):
    host_path: str
    mount_path: str
    read_only: bool


class PodOptions(TypedDict):
    """The options of the `kubernetes.pod` documentation fragment, which POD_OPTIONS checks."""

    image_pull_secrets: list[str]
    tolerations: list[KubeObject]
    runtime_class: str | None
    priority_class: str | None
    privileged: bool
    network_attachment: str | None
    rdma_resource: str
    rdma_per_node: int | None  # None or 0 requests no RDMA device
    shm_size: str
    env: dict[str, object]
    host_mounts: list[HostMount]


def pod_template(
    options: PodOptions,
    container: KubeObject,
    resources: Mapping[str, object],
    env: Mapping[str, object],
) -> KubeObject:
    """A template around `container`. The user's `env` option wins over `env`."""
    container = {
        **container,
        "env": _environment({**env, **options["env"]}),
        "resources": _resources(options, resources),
        "securityContext": _security_context(options["privileged"]),
    }
    gpu_toleration = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
    spec = {
        "restartPolicy": "Never",
        "runtimeClassName": options["runtime_class"],
        "priorityClassName": options["priority_class"],
        "imagePullSecrets": [{"name": name} for name in options["image_pull_secrets"]],
        "tolerations": [gpu_toleration, *options["tolerations"]],
        "containers": [container],
    }
    annotations = {"k8s.v1.cni.cncf.io/networks": options["network_attachment"]}
    template = {
        "metadata": {"annotations": without_empty(annotations)},
        "spec": without_empty(spec),
    }

    shm_size = checked(options["shm_size"], "shm_size")
    shared_memory = {"emptyDir": {"medium": "Memory", "sizeLimit": shm_size}}
    mount(template, "shm", shared_memory, "/dev/shm", read_only=False)
    for number, each in enumerate(options["host_mounts"]):
        # With a type, a missing dataset stops the pod. Without, the pod sees an empty folder.
        source = {"hostPath": {"path": each["host_path"], "type": "Directory"}}
        mount(template, f"host-{number}", source, each["mount_path"], read_only=each["read_only"])
    return template


def mount(
    template: KubeObject, name: str, source: KubeObject, path: str, *, read_only: bool
) -> None:
    """Adds a volume to the template, and mounts it in the first container."""
    volumes = template["spec"].setdefault("volumes", [])
    volumes.append({"name": name, **source})
    mounts = template["spec"]["containers"][0].setdefault("volumeMounts", [])
    mounts.append({"name": name, "mountPath": path, "readOnly": read_only})


def without_empty(mapping: Mapping[str, object]) -> KubeObject:
    """Leaves out what a manifest would not state. False and 0 stay."""
    return {key: value for key, value in mapping.items() if value not in (None, "", [], {})}


def literal(value: object) -> str:
    """Kubernetes expands $(NAME) in a variable or a command, and reads $$ as $."""
    return str(value).replace("$", "$$")


def _environment(variables: Mapping[str, object]) -> list[KubeObject]:
    return [{"name": name, "value": literal(value)} for name, value in variables.items()]


def _resources(options: PodOptions, resources: Mapping[str, object]) -> KubeObject:
    wanted = dict(resources)
    if options["rdma_per_node"]:
        wanted[options["rdma_resource"]] = options["rdma_per_node"]
    quantities = {name: checked(value, name) for name, value in wanted.items()}
    # Requests too: queues count only those, and a template's limits do not fill them in.
    return {"requests": quantities, "limits": dict(quantities)}


def _security_context(privileged: bool) -> KubeObject:
    # RDMA pins memory, which needs IPC_LOCK.
    if privileged:
        return {"privileged": True, "capabilities": {"add": ["IPC_LOCK", "NET_ADMIN"]}}
    return {"capabilities": {"add": ["IPC_LOCK"]}}
