"""What a pod holds, counted as the scheduler counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from .._common.findings import Json
from .api import Api
from .kinds import POD
from .quantity import in_milli

Amounts = dict[str, int]  # by resource name, in thousandths

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector for the pods that hold anything


def is_gpu(resource: str) -> bool:
    """Whole GPUs, MIG slices, and time-sliced shares of either."""
    return resource.startswith(("nvidia.com/gpu", "nvidia.com/mig-"))


def requests_of(spec: Json) -> Amounts:
    """Of a pod or a template. Sidecars run beside everything after them; other init containers run alone."""
    running: Amounts = {}
    peak: Amounts = {}
    for container in spec.get("initContainers", ()):
        together = total([running, _requests(container)])
        peak = {name: max(peak.get(name, 0), together.get(name, 0)) for name in {*peak, *together}}
        if container.get("restartPolicy") == "Always":
            running = together
    running = total([running, *map(_requests, spec.get("containers", ()))])
    held = {name: max(peak.get(name, 0), running.get(name, 0)) for name in {*peak, *running}}
    whole_pod = in_milli(spec.get("resources", {}).get("requests"))
    return {
        name: n
        for name, n in total([{**held, **whole_pod}, in_milli(spec.get("overhead"))]).items()
        if n
    }


def total(parts: Iterable[Amounts]) -> Amounts:
    result: Amounts = {}
    for part in parts:
        for name, number in part.items():
            result[name] = result.get(name, 0) + number
    return result


def wants_gpus(pod: Json) -> bool:
    return any(map(is_gpu, requests_of(pod["spec"])))


def gpu_pods(api: Api, node: str | None = None, labels: str = "") -> dict[str, list[str]]:
    """The pods that hold GPUs and match `labels`, by Node."""
    holders = defaultdict(list)
    selector = f"{UNFINISHED},spec.nodeName{f'={node}' if node else '!='}"
    for pod in filter(wants_gpus, api.each(POD, fieldSelector=selector, labelSelector=labels)):
        holders[pod["spec"]["nodeName"]].append("pod {namespace}/{name}".format(**pod["metadata"]))
    return holders


def _requests(container: Json) -> Amounts:
    resources = container.get("resources") or {}
    return in_milli({**resources.get("limits", {}), **resources.get("requests", {})})
