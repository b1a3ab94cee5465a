"""Relabelling a fleet: one node_labels task against a kubernetes.core.k8s task for each host."""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ansible.plugins.loader import cache_loader

from tests.benchmarks.measure import PEERS, Lab, Ratio, fresh_lab

FLEET = 256
PEER_FLEET = 64  # the peer starts a process for each host, so its time is scaled from this many

_OURS = {
    "gpufleet.ops.node_labels": {
        "nodes": "{{ ansible_play_batch | gpufleet.ops.fleet_labels(hostvars) }}"
    },
    "run_once": True,
}
_PEER = {
    "kubernetes.core.k8s": {
        "state": "patched",
        "kind": "Node",
        "name": "{{ inventory_hostname }}",
        "definition": {"metadata": {"labels": {"peer.pool": "{{ gpu_pool }}"}}},
    }
}
_GPU = {
    "name": "NVIDIA H100 80GB HBM3",
    "memory_mib": 81559,
    "mig_enabled": False,
    "mig_devices": [],
}


def measure() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "1") as lab:
        _add_nodes(lab, range(FLEET))
        ours = statistics.median(_relabel(lab, _OURS, FLEET, pool, "gpu.pool") for pool in "abc")
        start_up = _relabel(lab, {"ansible.builtin.meta": "noop"}, PEER_FLEET, "a")
        sample = _relabel(lab, _PEER, PEER_FLEET, "a", "peer.pool")
        peer = start_up + (sample - start_up) * FLEET / PEER_FLEET
        figures = (
            f"ours {ours:.1f} s; peer {sample:.0f} s for {PEER_FLEET}, so {peer:.0f} s for {FLEET}"
        )
        yield Ratio(
            f"relabelling {FLEET} Nodes, times faster than k8s", peer / ours, figures, at_least=50
        )

        _add_nodes(lab, range(FLEET, 10 * FLEET))
        _relabel(
            lab, _OURS, 10 * FLEET, "c", "gpu.pool"
        )  # while the controller manager takes in the new Nodes
        large = _relabel(lab, _OURS, 10 * FLEET, "d", "gpu.pool")
        yield Ratio(
            "ten times the Nodes, times as long", large / ours, f"{large:.1f} s", at_most=10
        )


def _add_nodes(lab: Lab, numbers: range) -> None:
    """With their facts in the cache, as an earlier play would have left them."""
    cache = cache_loader.get("jsonfile", _uri=str(lab.folder / "facts"))
    for number in numbers:
        cache.set(f"gpu{number}", {"gpufleet": {"gpus": [_GPU] * 8, "nics": []}})
    nodes = [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"gpu{number}"}}
        for number in numbers
    ]
    lab(
        "exec",
        "--",
        "kubectl",
        "create",
        "-f",
        "-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}),
    )


def _relabel(
    lab: Lab, task: dict[str, Any], hosts: int, pool: str, label: str | None = None
) -> float:
    variables = {
        "gpu_pool": pool,
        "ansible_python_interpreter": sys.executable,
    }
    inventory = {
        "gpu_nodes": {"hosts": {f"gpu{number}": {} for number in range(hosts)}, "vars": variables}
    }
    play = [
        {
            "hosts": "gpu_nodes",
            "gather_facts": False,
            "tasks": [{**task, "delegate_to": "localhost"}],
        }
    ]
    command = [
        "ansible-playbook",
        "-i",
        _write(lab, "hosts.yml", inventory),
        _write(lab, "play.yml", play),
    ]
    settings = {
        "ANSIBLE_COLLECTIONS_PATH": f".collections:{PEERS}",
        "ANSIBLE_CACHE_PLUGIN": "jsonfile",
        "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(lab.folder / "facts"),
    }
    seconds = lab.seconds([str(word) for word in command], settings)
    if (
        label
        and len(
            lab(
                "exec", "--", "kubectl", "get", "nodes", "-l", f"{label}={pool}", "-o", "name"
            ).split()
        )
        != hosts
    ):
        raise SystemExit(f"bench: not every Node got {label}")
    return seconds


def _write(lab: Lab, name: str, content: object) -> Path:
    (lab.folder / name).write_text(json.dumps(content))
    return lab.folder / name
