"""Which pods have a Node's GPUs, and which of them an eviction would harm for good."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube import dra, holds
from ...module_utils._kube.api import Api
from ...module_utils._kube.busy import pods_on
from ...module_utils._kube.dra_claims import claims_of
from ...module_utils._kube.kinds import title_of
from ...module_utils._kube.requests import wants_gpus

_MIRROR = "kubernetes.io/config.mirror"


class GpuPods:
    """One reading of these Nodes' pods that have GPUs, by the device plugin or by DRA.

    Placeholders are not among them: they do no work, and their Job would bring them back.
    """

    def __init__(self, api: Api, nodes: Collection[str]) -> None:
        self.dra = dra.Reader(api)
        self._pods: dict[str, list[KubeObject]] = defaultdict(list)
        self._unknown: dict[str, list[str]] = defaultdict(list)
        claims = self.dra.claims()
        gpu_claims = {title for title, claim in claims.items() if claim.devices}

        for pod in pods_on(api, nodes):
            node = pod["spec"].get("nodeName")
            if node not in nodes or holds.LABEL in pod["metadata"].get("labels", {}):
                continue
            if wants_gpus(pod) or gpu_claims.intersection(claims_of(pod)):
                self._pods[node].append(pod)
            elif self.dra.forbidden and pod["spec"].get("resourceClaims"):
                self._unknown[node].append(title_of(pod))

    def evictable(self, node: str) -> list[KubeObject]:
        """Those that are ending already are among them."""
        return [pod for pod in self._pods[node] if not _belongs_to_its_node(pod)]

    def staying(self, node: str) -> list[str]:
        """Those of DaemonSets, and mirror pods, as namespace/name."""
        return [title_of(pod) for pod in self._pods[node] if _belongs_to_its_node(pod)]

    def unknown(self, node: str) -> list[str]:
        """Those whose claims the account may not read. They may be for NICs."""
        return self._unknown[node]


def is_ending(pod: KubeObject) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def loss_from_evicting(pod: KubeObject) -> str | None:
    """Completes "The pod …". A volume in memory, as /dev/shm is, is no loss."""
    if _controller_kind(pod) is None:
        return "has no controller to start it again"
    for volume in pod["spec"].get("volumes") or []:
        if "emptyDir" in volume and not volume["emptyDir"].get("medium"):
            return f"loses its emptyDir {volume['name']}"
    return None


def _belongs_to_its_node(pod: KubeObject) -> bool:
    is_mirror = _MIRROR in pod["metadata"].get("annotations", {})
    return is_mirror or _controller_kind(pod) == "DaemonSet"


def _controller_kind(pod: KubeObject) -> str | None:
    for owner in pod["metadata"].get("ownerReferences") or []:
        if owner.get("controller"):
            return str(owner["kind"])
    return None
