"""A pod that shows whether someone has drained a Node while our cordon stood: a drain evicts it.

Only its existence counts. So it serves as well if it cannot start, or the Node is dead.
"""

from __future__ import annotations

import hashlib
from contextlib import suppress

from .._common.foreign import KubeObject
from .api import MANAGED_BY, MANAGER, Api, ApiError
from .kinds import NODE, POD, title_of

LABEL = "gpufleet.ops/cordon-marker"

_NAMESPACE = "default"
_USUAL_IMAGE = "registry.k8s.io/pause:3.10"
_NOBODY = 65534


def create(api: Api, node: KubeObject) -> str:
    """Returns its namespace/name. Raises ApiError if the cluster refuses it."""
    pod = _pod(node)
    # One may be left over. And an account that could not remove it must not make it.
    api.delete(POD, pod["metadata"]["name"], _NAMESPACE)
    api.create(POD, pod)
    return title_of(pod)


def is_there(api: Api, node: str) -> bool:
    name = _name(node)
    # A list, as the accounts that run checks may not get pods.
    for pod in api.each(POD, _NAMESPACE, fieldSelector=f"metadata.name={name}"):
        if pod["metadata"]["name"] == name:
            return "deletionTimestamp" not in pod["metadata"]
    return False


def remove(api: Api, node: str) -> None:
    with suppress(ApiError):  # an account that may not delete pods has made none
        if is_there(api, node):
            api.delete(POD, _name(node), _NAMESPACE)


def _name(node: str) -> str:
    readable = node[:28].replace(".", "-").rstrip("-")
    return f"gpufleet-cordon-{readable}-{hashlib.sha256(node.encode()).hexdigest()[:8]}"


def _pause_image(node: KubeObject) -> str:
    """Every Node has one for its pods' sandboxes, but lists only its 50 largest images."""
    for image in node.get("status", {}).get("images") or []:
        for name in image.get("names") or []:
            if "/pause:" in name:
                return str(name)
    return _USUAL_IMAGE


def _pod(node: KubeObject) -> KubeObject:
    name = node["metadata"]["name"]
    # With a controller, `kubectl drain` needs no --force for it. And it goes with its Node.
    owner = {
        "apiVersion": NODE.api_version,
        "kind": NODE.name,
        "name": name,
        "uid": node["metadata"].get("uid"),
        "controller": True,
    }
    metadata = {
        "name": _name(name),
        "namespace": _NAMESPACE,
        "labels": {MANAGED_BY: MANAGER, LABEL: "true"},
        "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
        "ownerReferences": [owner],
    }
    container = {
        "name": "marker",
        "image": _pause_image(node),
        "imagePullPolicy": "Never",
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": {
            "requests": {"cpu": "1m", "memory": "8Mi"},
            "limits": {"cpu": "100m", "memory": "64Mi"},  # a quota may demand both
        },
        # With the pod's own, what the strictest level of Pod Security asks for.
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "nodeName": name,
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 0,  # or a drain of a dead Node would wait for it
        "automountServiceAccountToken": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    return POD.manifest(metadata, spec=spec)
