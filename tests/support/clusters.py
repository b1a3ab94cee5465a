"""Clusters made of plain data, for the code that only decides."""

from ansible_collections.gpufleet.ops.plugins.module_utils._kube import kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.cluster import Cluster

GPU = "nvidia.com/gpu"


def node(name, labels=None, taints=(), ready=True, **allocatable):
    named = {"gpus": GPU, "slices": "nvidia.com/mig-1g.10gb"}
    resources = {"cpu": 128, "memory": "1Ti", "pods": 110, **(allocatable or {"gpus": 8})}
    return {
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]},
        "status": {
            "allocatable": {named.get(key, key): str(value) for key, value in resources.items()},
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def pod(name, on=None, gpus=1, cpu=0, labels=None, **spec):
    containers = [{"name": "it", "resources": {"requests": {GPU: str(gpus), "cpu": str(cpu)}}}]
    return {
        "metadata": {"name": name, "namespace": "default", "labels": labels or {}},
        "spec": {"containers": containers, **({"nodeName": on} if on else {}), **spec},
        "status": {"phase": "Running" if on else "Pending"},
    }


def queue(name, state="Open", allocated=None, **spec):
    return {
        "metadata": {"name": name},
        "spec": spec,
        "status": {"state": state, "allocated": allocated or {}},
    }


class Shelf:
    """Answers reads as an Api does."""

    def __init__(self, **objects):
        self._objects = {getattr(kinds, name.upper()): items for name, items in objects.items()}

    def each(self, kind, namespace=None, **_):
        return iter(self._objects.get(kind, []))

    def get(self, kind, name, namespace=None):
        return next((each for each in self.each(kind) if each["metadata"]["name"] == name), None)


def cluster(volcano=None, **objects):
    made = Cluster(Shelf(**objects), {})
    made.volcano = volcano
    return made
