"""What holds each Node's GPUs, whether the device plugin or DRA gave them out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from .._common.findings import Finding
from .._common.foreign import KubeObject
from .._common.text import some
from . import dra, holds
from .api import Api
from .dra_claims import Claim
from .kinds import POD, title_of
from .pods import GPU
from .quantity import MILLI
from .requests import UNFINISHED, requests_of, wants_gpus

FEW_NODES = 32  # up to so many are asked for one by one, which spares a list of the whole cluster

_PODS_NAMED = 3


class GpuHolders:
    """One reading of these Nodes, or of all. Pods that have the label `ignoring` hold nothing."""

    def __init__(
        self, api: Api, nodes: Collection[str] | None = None, *, ignoring: str | None = None
    ) -> None:
        self._holders: dict[str, list[str]] = defaultdict(list)
        self._pods_with_claims: dict[str, list[str]] = defaultdict(list)
        self._ignored: set[str] = set()
        self._whole_gpus: dict[str, int] = defaultdict(int)
        self._uncounted: set[str] = set()  # the Nodes on which that count is not all
        self._dra = dra.Reader(api)

        self._read_pods(pods_on(api, nodes), ignoring)
        for claim in self._dra.claims().values():
            if claim.node:
                self._holders[claim.node] += self._holders_of(claim)
                self._uncounted.add(claim.node)

    def on(self, node: str) -> list[str]:
        """Each as "pod NAMESPACE/NAME" or, for a claim without a pod, "claim NAMESPACE/NAME"."""
        return list(dict.fromkeys(self._holders.get(node, [])))

    def whole_gpus_on(self, node: str) -> int | None:
        """How many the device plugin has given out. None if more may be held than it knows of."""
        if node in self._uncounted:
            return None
        return self._whole_gpus.get(node, 0)

    def doubt_about(self, node: str) -> Finding | None:
        """A warning if the Node has pods whose claims could not be read. They may be for NICs."""
        pods = self._pods_with_claims.get(node)
        if not pods or not self._dra.forbidden:
            return None
        return self._dra.unreadable(f"{some(pods, _PODS_NAMED)} may hold GPUs of {node} unseen")

    def _read_pods(self, pods: Iterator[KubeObject], ignoring: str | None) -> None:
        for pod in pods:
            title = title_of(pod)
            its_node = pod["spec"].get("nodeName")
            if ignoring in pod["metadata"].get("labels", {}):
                self._ignored.add(title)
            elif wants_gpus(pod):
                self._holders[its_node].append(f"pod {title}")
                self._count_gpus_of(pod, its_node)
            elif pod["spec"].get("resourceClaims"):
                self._pods_with_claims[its_node].append(f"pod {title}")

    def _count_gpus_of(self, pod: KubeObject, node: str) -> None:
        requests = requests_of(pod["spec"])
        self._whole_gpus[node] += requests.get(GPU, 0) // MILLI
        # A placeholder's ranks use whichever GPUs they like.
        if f"{GPU}.shared" in requests or holds.LABEL in pod["metadata"].get("labels", {}):
            self._uncounted.add(node)

    def _holders_of(self, claim: Claim) -> list[str]:
        if not claim.pods:
            return [f"claim {claim.title}"]
        return [f"pod {title}" for title in claim.pods if title not in self._ignored]


def pods_on(api: Api, nodes: Collection[str] | None) -> Iterator[KubeObject]:
    """The unfinished ones, and perhaps those on other Nodes."""
    if nodes is None or len(nodes) > FEW_NODES:
        yield from api.each(POD, fieldSelector=f"{UNFINISHED},spec.nodeName!=")
        return
    for node in dict.fromkeys(nodes):
        yield from api.each(POD, fieldSelector=f"{UNFINISHED},spec.nodeName={node}")
