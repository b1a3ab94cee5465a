"""Counting a fleet's GPUs: gpu_capacity_info against a script that calls kubectl and jq for each node."""

import json
import random
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

from tests.benchmarks.measure import Lab, Ratio, fresh_lab

FLEET, PODS_EACH = 256, 5

_PEER = r"""
for node in $(kubectl get nodes -l gpu.pool -o name | cut -d/ -f2); do
  total=$(kubectl get node $node -o json | jq -r '.status.allocatable["nvidia.com/gpu"]')
  used=$(kubectl get pods -A --field-selector spec.nodeName=$node -o json |
    jq '[.items[].spec.containers[].resources.requests["nvidia.com/gpu"] // "0" | tonumber] | add // 0')
  echo $node $((total - used))
done > "$0"
"""
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL)
open(sys.argv[1], "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""
# Every new Node gets that taint, and the controller manager is not there to lift it.
_SHAPE = {
    "fit": [{"nodes": 16, "gpus_per_node": 8, "pool": "train"}],
    "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}],
}


def measure() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "1") as lab:
        _fill(lab, range(FLEET))
        ours = [
            "ansible",
            "localhost",
            "-m",
            "gpu_capacity_info",
            "--tree",
            str(lab.folder),
            "-a",
            json.dumps(_SHAPE),
        ]
        seconds = median(lab.seconds(ours) for _ in range(3))
        peer = lab.seconds(["sh", "-c", _PEER, lab.folder / "peer"])
        free = {
            each["name"]: each["free"]["nvidia.com/gpu"]
            for each in _result(lab)["nodes"]
            if each["pool"]
        }
        if free != {
            name: int(number)
            for name, number in map(str.split, (lab.folder / "peer").read_text().splitlines())
        }:
            raise SystemExit("bench: the script counts otherwise")
        figures = f"ours {seconds:.1f} s; the script {peer:.0f} s"
        yield Ratio(
            f"{FLEET} Nodes, times faster than kubectl and jq", peer / seconds, figures, at_least=12
        )

        _fill(lab, range(FLEET, 10 * FLEET))
        seconds = median(
            lab.seconds([sys.executable, "-c", _PEAK, lab.folder / "peak", *ours]) for _ in range(3)
        )
        figures = f"{len(_result(lab)['nodes'])} Nodes; {_result(lab)['fit'][0]['summary']}"
        yield Ratio("ten times that, seconds", seconds, figures, at_most=15)
        yield Ratio(
            "ten times that, peak MB",
            int((lab.folder / "peak").read_text()) / 1000,
            "the largest process",
            at_most=500,
        )


def _result(lab: Lab) -> dict[str, Any]:
    return dict(json.loads((lab.folder / "localhost").read_text()))


def _fill(lab: Lab, numbers: range) -> None:
    """The Nodes have no kubelet, so the controller manager is held, or it would find them dead and evict their pods."""
    lab(
        "exec",
        "--",
        "sh",
        "-c",
        "kill -STOP $(cut -d' ' -f1 /run/lab/servers/kube-controller-manager)",
    )
    chance, resources = (
        random.Random(8),
        {"nvidia.com/gpu": "8", "cpu": "128", "memory": "1Ti", "pods": "110"},
    )
    status = {
        "capacity": resources,
        "allocatable": resources,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    objects: list[dict[str, Any]] = []
    for name in (f"gpu{number}" for number in numbers):
        objects.append(
            {
                "kind": "Node",
                "metadata": {"name": name, "labels": {"gpu.pool": "train"}},
                "status": status,
            }
        )
        for index in range(PODS_EACH):
            limits = {"nvidia.com/gpu": chance.choice([0, 1, 1]), "cpu": "4", "memory": "16Gi"}
            spec = {
                "nodeName": name,
                "containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}],
            }
            spec["tolerations"] = [{"operator": "Exists"}]
            objects.append({"kind": "Pod", "metadata": {"name": f"{name}-{index}"}, "spec": spec})

    def create(part: int) -> None:
        listed = {
            "apiVersion": "v1",
            "kind": "List",
            "items": [{"apiVersion": "v1", **each} for each in objects[part::4]],
        }
        lab(
            "exec",
            "--",
            "kubectl",
            "create",
            "--validate=false",
            "-f",
            "-",
            stdin=json.dumps(listed),
        )

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(create, range(4)))
