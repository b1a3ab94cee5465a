"""The pod that the collection runs on a GPU node, whether it trains or probes."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping
from typing import TypedDict

from .._common.findings import FleetError
from .._common.foreign import AnsibleData, KubeObject
from .networks import HOST_DEVICE, NETWORKS
from .quantity import checked
from .wiring import Request, Wiring

GPU = "nvidia.com/gpu"

_CLAIMED_GPUS = "gpufleet.ops/claimed-gpus"  # an annotation, as a claim does not show how many
_POD_NAME = "GPUFLEET_POD_NAME"  # trainkit reads it
_HUGE_PAGES = "hugepages-2Mi"
_TOPOLOGY_PATH = "/etc/gpufleet/nccl-topo.xml"
_TOPOLOGY_KEY = "topo.xml"

POD_OPTIONS: AnsibleData = {
    "image_pull_secrets": {"type": "list", "elements": "str", "default": [], "no_log": False},
    "tolerations": {"type": "list", "elements": "dict", "default": []},
    "runtime_class": {"type": "str"},
    "priority_class": {"type": "str"},
    "privileged": {"type": "bool", "default": False},
    "network_attachment": {"type": "str"},
    "rdma_resource": {"type": "str", "default": HOST_DEVICE},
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
    "host_network": {"type": "bool", "default": False},
    "annotations": {"type": "dict", "default": {}},
    "resource_claims": {
        "type": "list",
        "elements": "dict",
        "default": [],
        "options": {
            "template": {"type": "str"},
            "claim": {"type": "str"},
            "name": {"type": "str"},
            "gpus": {"type": "bool", "default": False},
        },
    },
    "huge_pages": {"type": "str"},
    "extra_resources": {"type": "dict", "default": {}},
    "nccl_topo_file": {"type": "str"},
    "nccl_topo_config_map": {"type": "str"},
    "pod_patch": {"type": "dict", "default": {}},
}


class HostMount(TypedDict):
    host_path: str
    mount_path: str
    read_only: bool


class ResourceClaim(TypedDict):
    template: str | None  # a ResourceClaimTemplate's name
    claim: str | None  # or else a ResourceClaim's
    name: str | None  # within the pod; None: the same
    gpus: bool  # it gives the pod its GPUs


class PlainPodOptions(TypedDict):
    """The options of the `kubernetes.plain_pod` documentation fragment, for a pod on no fabric."""

    image_pull_secrets: list[str]
    tolerations: list[KubeObject]
    runtime_class: str | None
    priority_class: str | None
    privileged: bool
    shm_size: str
    env: dict[str, object]
    host_mounts: list[HostMount]
    annotations: dict[str, object]
    resource_claims: list[ResourceClaim]
    pod_patch: KubeObject


class FabricOptions(TypedDict):
    network_attachment: str | None
    rdma_resource: str
    rdma_per_node: int | None  # None or 0 requests no RDMA device
    host_network: bool
    huge_pages: str | None
    extra_resources: dict[str, object]
    nccl_topo_file: str | None
    nccl_topo_config_map: str | None  # NAME or NAME/KEY


class PodOptions(PlainPodOptions, FabricOptions):
    """The options of the `kubernetes.pod` documentation fragment, which POD_OPTIONS checks."""


def require_consistent(options: PodOptions) -> None:
    """Raises FleetError for what the argument spec cannot refuse."""
    if options["host_network"] and options["network_attachment"]:
        message = "Pods on the host's network cannot have a network attachment."
        raise FleetError("bad_option", message, "Leave host_network or network_attachment out.")
    if options["nccl_topo_file"] and options["nccl_topo_config_map"]:
        message = "NCCL reads one topology file, and two are given."
        raise FleetError("bad_option", message, "Leave nccl_topo_file or nccl_topo_config_map out.")
    for claim in options["resource_claims"]:
        if bool(claim["template"]) == bool(claim["claim"]):
            message = "An entry of resource_claims must name either a template or a claim."
            raise FleetError("bad_option", message, "Give exactly one of template and claim.")


def claims_gpus(options: PlainPodOptions) -> bool:
    """Whether the pods get their GPUs by a resource claim, and not from the device plugin."""
    return any(claim["gpus"] for claim in options["resource_claims"])


def claimed_gpus(template: KubeObject) -> int:
    """How many GPUs one of our templates gets by a resource claim."""
    annotations = template.get("metadata", {}).get("annotations") or {}
    gpus = str(annotations.get(_CLAIMED_GPUS, ""))
    if gpus.isdecimal():
        return int(gpus)
    return 0


def rdma_request(options: PodOptions) -> Request:
    return Request(
        networks=options["network_attachment"] or "",
        resource=options["rdma_resource"],
        devices=options["rdma_per_node"] or 0,
        has_claims=bool(options["resource_claims"]),
    )


def pod_template(
    options: PodOptions,
    container: KubeObject,
    resources: Mapping[str, object],
    env: Mapping[str, object],
    wiring: Wiring,
) -> KubeObject:
    """A template around `container`. The user's options win over `resources` and `env`.

    `pod_patch` is left to the caller, as it comes last.
    """
    require_consistent(options)
    annotations: dict[str, object] = {NETWORKS: wiring.networks}
    wanted = {**resources, **wiring.devices}
    if claims_gpus(options):
        annotations[_CLAIMED_GPUS] = wanted.pop(GPU, None)
    if options["nccl_topo_file"] or options["nccl_topo_config_map"]:
        env = {**env, "NCCL_TOPO_FILE": _TOPOLOGY_PATH}

    container = {
        **container,
        "env": _environment({**env, **options["env"]}),
        "resources": _resources(options, wanted),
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
    annotations = {**without_empty(annotations), **options["annotations"]}
    template = {
        "metadata": {"annotations": _as_annotations(annotations)},
        "spec": without_empty(spec),
    }
    if options["host_network"]:
        _use_host_network(template)
    for claim in options["resource_claims"]:
        _add_claim(template, claim)

    shm_size = checked(options["shm_size"], "shm_size")
    shared_memory = {"emptyDir": {"medium": "Memory", "sizeLimit": shm_size}}
    mount(template, "shm", shared_memory, "/dev/shm", read_only=False)
    for number, each in enumerate(options["host_mounts"]):
        # With a type, a missing dataset stops the pod. Without, the pod sees an empty folder.
        source = {"hostPath": {"path": each["host_path"], "type": "Directory"}}
        mount(template, f"host-{number}", source, each["mount_path"], read_only=each["read_only"])
    _mount_topology(template, options)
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
    if options["huge_pages"]:
        wanted[_HUGE_PAGES] = options["huge_pages"]
    wanted.update(options["extra_resources"])
    quantities = {name: checked(value, name) for name, value in wanted.items()}
    # Requests too: queues count only those, and a template's limits do not fill them in.
    return {"requests": quantities, "limits": dict(quantities)}


def _as_annotations(values: Mapping[str, object]) -> dict[str, str]:
    """YAML's numbers, booleans and lists become JSON, which is how annotations spell them."""
    annotations = {}
    for key, value in values.items():
        if isinstance(value, str):
            annotations[key] = value
        elif value is not None:
            annotations[key] = json.dumps(value, sort_keys=True)
    return annotations


def _use_host_network(template: KubeObject) -> None:
    # Ranks find each other by their pods' names, which the node's own resolver does not know.
    template["spec"].update(hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")
    # The host name is now the node's, and no longer tells a pod which one it is.
    pod_name = {"name": _POD_NAME, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    template["spec"]["containers"][0]["env"].append(pod_name)


def _add_claim(template: KubeObject, claim: ResourceClaim) -> None:
    """The pod names the claim, and only a container that names it too gets its devices."""
    source = claim["template"] or claim["claim"] or ""
    name = claim["name"] or source.replace(".", "-")
    entry = {
        "name": name,
        "resourceClaimTemplateName": claim["template"],
        "resourceClaimName": claim["claim"],
    }
    template["spec"].setdefault("resourceClaims", []).append(without_empty(entry))
    resources = template["spec"]["containers"][0]["resources"]
    resources.setdefault("claims", []).append({"name": name})


def _mount_topology(template: KubeObject, options: PodOptions) -> None:
    """A missing file or key stops the pod. NCCL would go on without it, and be slow."""
    if options["nccl_topo_file"]:
        on_node = {"hostPath": {"path": options["nccl_topo_file"], "type": "File"}}
        mount(template, "nccl-topo", on_node, _TOPOLOGY_PATH, read_only=True)
    if options["nccl_topo_config_map"]:
        name, _slash, key = options["nccl_topo_config_map"].partition("/")
        folder, file = posixpath.split(_TOPOLOGY_PATH)
        items = [{"key": key or _TOPOLOGY_KEY, "path": file}]
        in_cluster = {"configMap": {"name": name, "items": items}}
        mount(template, "nccl-topo", in_cluster, folder, read_only=True)


def _security_context(privileged: bool) -> KubeObject:
    # RDMA pins memory, which needs IPC_LOCK.
    if privileged:
        return {"privileged": True, "capabilities": {"add": ["IPC_LOCK", "NET_ADMIN"]}}
    return {"capabilities": {"add": ["IPC_LOCK"]}}
