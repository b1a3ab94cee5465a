"""Counting a fleet's GPUs: gpu_capacity_info against kubectl and jq for each node."""

from __future__ import annotations

import json
import random
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import TYPE_CHECKING

from tests.benchmarks.measure import Lab, Ratio, fresh_lab

if TYPE_CHECKING:  # the collection is not on a benchmark's path
    from ansible_collections.gpufleet.ops.plugins.module_utils._capacity.capacity import Capacity
    from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import KubeObject

FLEET = 256
PODS_EACH = 5

_GPU = "nvidia.com/gpu"
_WRITERS = 4  # kubectl processes that fill the cluster
_PEER = r"""
for node in $(kubectl get nodes -l gpu.pool -o name | cut -d/ -f2); do
  total=$(kubectl get node $node -o json | jq -r '.status.allocatable["nvidia.com/gpu"]')
  used=$(kubectl get pods -A --field-selector spec.nodeName=$node -o json |
    jq '[.items[].spec.containers[].resources.requests["nvidia.com/gpu"] // "0" | tonumber]
      | add // 0')
  echo $node $((total - used))
done > "$0"
"""
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL)
open(sys.argv[1], "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""
_OPTIONS = {
    "fit": [{"nodes": 16, "gpus_per_node": 8, "pool": "train"}],
    # Every new Node gets this taint, and the controller manager is not there to lift it.
    "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}],
}


def measure() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "1") as lab:
        _fill(lab, range(FLEET))
        yield _against_the_script(lab)
        _fill(lab, range(FLEET, 10 * FLEET))
        yield from _time_and_memory(lab)


def _against_the_script(lab: Lab) -> Ratio:
    seconds = median(lab.seconds(_our_command(lab)) for _ in range(3))
    peer = lab.seconds(["sh", "-c", _PEER, lab.folder / "peer"])
    if _free_by_us(lab) != _free_by_the_script(lab):
        raise SystemExit("bench: the script counts otherwise")
    title = f"{FLEET} Nodes, times faster than kubectl and jq"
    figures = f"ours {seconds:.1f} s; the script {peer:.0f} s"
    return Ratio(title, peer / seconds, figures, at_least=12)


def _time_and_memory(lab: Lab) -> Iterator[Ratio]:
    peak_file = lab.folder / "peak"
    command = [sys.executable, "-c", _PEAK, str(peak_file), *_our_command(lab)]
    seconds = median(lab.seconds(command) for _ in range(3))
    result = _result(lab)
    figures = f"{len(result['nodes'])} Nodes; {result['fit'][0]['summary']}"
    yield Ratio("ten times that, seconds", seconds, figures, at_most=15)
    megabytes = int(peak_file.read_text()) / 1000
    yield Ratio("ten times that, peak MB", megabytes, "the largest process", at_most=500)


def _our_command(lab: Lab) -> list[str]:
    task = ["-m", "gpu_capacity_info", "-a", json.dumps(_OPTIONS)]
    return ["ansible", "localhost", *task, "--tree", str(lab.folder)]


def _result(lab: Lab) -> Capacity:
    result: Capacity = json.loads((lab.folder / "localhost").read_text())
    return result


def _free_by_us(lab: Lab) -> dict[str, int]:
    free = {}
    for row in _result(lab)["nodes"]:
        if row["pool"]:
            free[row["name"]] = row["free"][_GPU]
    return free


def _free_by_the_script(lab: Lab) -> dict[str, int]:
    free = {}
    for line in (lab.folder / "peer").read_text().splitlines():
        name, number = line.split()
        free[name] = int(number)
    return free


def _fill(lab: Lab, numbers: range) -> None:
    # The Nodes have no kubelet. The controller manager would find them dead and evict their pods.
    hold = "kill -STOP $(cut -d' ' -f1 /run/lab/servers/kube-controller-manager)"
    lab("exec", "--", "sh", "-c", hold)

    chance = random.Random(8)
    objects = []
    for number in numbers:
        node = f"gpu{number}"
        objects.append(_node(node))
        for index in range(PODS_EACH):
            objects.append(_pod(f"{node}-{index}", node, gpus=chance.choice([0, 1, 1])))

    def create(writer: int) -> None:
        listed = json.dumps(
            {"apiVersion": "v1", "kind": "List", "items": objects[writer::_WRITERS]}
        )
        lab("exec", "--", "kubectl", "create", "--validate=false", "-f", "-", stdin=listed)

    with ThreadPoolExecutor(_WRITERS) as threads:
        list(threads.map(create, range(_WRITERS)))


def _node(name: str) -> KubeObject:
    resources = {_GPU: "8", "cpu": "128", "memory": "1Ti", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"gpu.pool": "train"}},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _pod(name: str, node: str, gpus: int) -> KubeObject:
    limits = {_GPU: gpus, "cpu": "4", "memory": "16Gi"}
    spec = {
        "nodeName": node,
        "containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}],
        "tolerations": [{"operator": "Exists"}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
