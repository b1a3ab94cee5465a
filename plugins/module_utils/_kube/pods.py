"""The pod that the collection runs on a GPU node, whether it trains or probes."""

from __future__ import annotations

from typing import TypedDict

from .._common.findings import Json
from .._common.foreign import KubeObject
from .quantity import checked

GPU = "nvidia.com/gpu"

POD_OPTIONS: Json = {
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
    rdma_per_node: int | None
    shm_size: str
    env: dict[str, object]
    host_mounts: list[HostMount]


def pod_template(options: Json, container: Json, resources: Json, env: Json) -> Json:
    """A template around `container`, from POD_OPTIONS. The user's `env` option wins over `env`."""
    if options["rdma_per_node"]:
        resources = {**resources, options["rdma_resource"]: options["rdma_per_node"]}
    quantities = {name: checked(value, name) for name, value in resources.items()}
    annotations = {"k8s.v1.cni.cncf.io/networks": options["network_attachment"]}
    spec = {
        "restartPolicy": "Never",
        "runtimeClassName": options["runtime_class"],
        "priorityClassName": options["priority_class"],
        "imagePullSecrets": [{"name": name} for name in options["image_pull_secrets"]],
        "tolerations": [
            {"key": GPU, "operator": "Exists", "effect": "NoSchedule"},
            *options["tolerations"],
        ],
        "containers": [
            {
                **container,
                "env": [
                    {"name": key, "value": literal(value)}
                    for key, value in {**env, **options["env"]}.items()
                ],
                # Requests too: queues count only those, and a template's limits do not fill them in.
                "resources": {"requests": quantities, "limits": dict(quantities)},
                "securityContext": _security_context(options["privileged"]),
            }
        ],
    }
    template = {
        "metadata": {"annotations": without_empty(annotations)},
        "spec": without_empty(spec),
    }
    shared_memory = {
        "emptyDir": {"medium": "Memory", "sizeLimit": checked(options["shm_size"], "shm_size")}
    }
    mount(template, "shm", shared_memory, "/dev/shm", read_only=False)
    for number, each in enumerate(options["host_mounts"]):
        # With a type, a missing dataset stops the pod, where it would otherwise see an empty folder.
        source = {"hostPath": {"path": each["host_path"], "type": "Directory"}}
        mount(template, f"host-{number}", source, each["mount_path"], read_only=each["read_only"])
    return template


def mount(template: Json, name: str, source: Json, path: str, *, read_only: bool) -> None:
    template["spec"].setdefault("volumes", []).append({"name": name, **source})
    mounts = template["spec"]["containers"][0].setdefault("volumeMounts", [])
    mounts.append({"name": name, "mountPath": path, "readOnly": read_only})


def without_empty(mapping: Json) -> Json:
    return {key: value for key, value in mapping.items() if value not in (None, "", [], {})}


def _security_context(privileged: bool) -> Json:
    # RDMA pins memory, which needs IPC_LOCK.
    if privileged:
        return {"privileged": True, "capabilities": {"add": ["IPC_LOCK", "NET_ADMIN"]}}
    return {"capabilities": {"add": ["IPC_LOCK"]}}


def literal(value: object) -> str:
    """Kubernetes expands $(NAME) in a variable or a command, and reads $$ as $."""
    return str(value).replace("$", "$$")
