"""Events about Nodes, which `kubectl describe node` shows."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.api import MANAGED_BY, MANAGER
from ...module_utils._kube.kinds import EVENT

NAMESPACE = "default"  # the API server takes Events about a Node in no other
_LONGEST_NAME = 253


@dataclass(frozen=True)
class NodeEvent:
    node: str
    id: str  # lower-case letters and digits. An event that is sent twice is stored once
    time: str  # UTC, in ISO 8601
    reason: str  # in UpperCamelCase
    message: str
    is_warning: bool


def manifest_of(event: NodeEvent) -> KubeObject:
    suffix = f".{event.id}"
    name = event.node[: _LONGEST_NAME - len(suffix)].rstrip(".-") + suffix
    return EVENT.manifest(
        {"name": name, "namespace": NAMESPACE, "labels": {MANAGED_BY: MANAGER}},
        # The name stands for the UID, as in the kubelet's Events. Every kubectl looks for that.
        involvedObject={"kind": "Node", "name": event.node, "uid": event.node},
        reason=event.reason,
        message=event.message.encode(errors="replace").decode(),
        type="Warning" if event.is_warning else "Normal",
        source={"component": MANAGER},
        firstTimestamp=event.time,
        lastTimestamp=event.time,
        count=1,
    )
