"""What a pod holds, counted as the scheduler counts."""

from __future__ import annotations

from decimal import Decimal

from .._common.findings import Json
from .quantity import amount

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector for the pods that hold anything


def is_gpu(resource: str) -> bool:
    """Whole GPUs, MIG slices, and time-sliced shares of either."""
    return resource.startswith(("nvidia.com/gpu", "nvidia.com/mig-"))


def wants_gpus(pod: Json) -> bool:
    containers = [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]
    return any(is_gpu(name) and number > 0 for each in containers for name, number in _requests(each).items())


def _requests(container: Json) -> dict[str, Decimal]:
    return {name: amount(value) for name, value in container.get("resources", {}).get("requests", {}).items()}
