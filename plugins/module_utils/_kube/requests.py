"""What a pod holds, counted as the scheduler counts."""

from __future__ import annotations

from collections import defaultdict
from decimal import Decimal

from .._common.findings import Json
from .api import Api
from .kinds import POD
from .quantity import amount

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector for the pods that hold anything


def is_gpu(resource: str) -> bool:
    """Whole GPUs, MIG slices, and time-sliced shares of either."""
    return resource.startswith(("nvidia.com/gpu", "nvidia.com/mig-"))


def wants_gpus(pod: Json) -> bool:
    containers = [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]
    return any(is_gpu(name) and number > 0 for each in containers for name, number in _requests(each).items())


def gpu_pods(api: Api, node: str | None = None, labels: str = "") -> dict[str, list[str]]:
    """The pods that hold GPUs and match `labels`, by Node."""
    holders = defaultdict(list)
    selector = f"{UNFINISHED},spec.nodeName{f'={node}' if node else '!='}"
    for pod in filter(wants_gpus, api.each(POD, fieldSelector=selector, labelSelector=labels)):
        holders[pod["spec"]["nodeName"]].append("pod {namespace}/{name}".format(**pod["metadata"]))
    return holders


def _requests(container: Json) -> dict[str, Decimal]:
    return {name: amount(value) for name, value in container.get("resources", {}).get("requests", {}).items()}
