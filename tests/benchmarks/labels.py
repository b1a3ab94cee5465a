"""Relabelling a fleet: one node_labels task against kubernetes.core.k8s for each host."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ansible.plugins.loader import cache_loader

from tests.benchmarks.measure import PEERS, Lab, Ratio, fresh_lab

if TYPE_CHECKING:  # the collection is not on a benchmark's path
    from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData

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
        title = f"relabelling {FLEET} Nodes, times faster than k8s"
        figures = (
            f"ours {ours:.1f} s; peer {sample:.0f} s for {PEER_FLEET}, so {peer:.0f} s for {FLEET}"
        )
        yield Ratio(title, peer / ours, figures, at_least=50)

        _add_nodes(lab, range(FLEET, 10 * FLEET))
        # The first round is not timed, as the controller manager is still taking in the new Nodes.
        _relabel(lab, _OURS, 10 * FLEET, "c", "gpu.pool")
        large = _relabel(lab, _OURS, 10 * FLEET, "d", "gpu.pool")
        title = "ten times the Nodes, times as long"
        yield Ratio(title, large / ours, f"{large:.1f} s", at_most=10)


def _add_nodes(lab: Lab, numbers: range) -> None:
    """With their facts in the cache, as an earlier play would have left them."""
    cache = cache_loader.get("jsonfile", _uri=str(lab.folder / "facts"))
    nodes = []
    for number in numbers:
        name = f"gpu{number}"
        cache.set(name, {"gpufleet": {"gpus": [_GPU] * 8, "nics": []}})
        nodes.append({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes})
    lab("exec", "--", "kubectl", "create", "-f", "-", stdin=listed)


def _relabel(lab: Lab, task: AnsibleData, hosts: int, pool: str, label: str | None = None) -> float:
    """The seconds that a play of this task takes. Every Node must then have `label`=`pool`."""
    group = {
        "hosts": {f"gpu{number}": {} for number in range(hosts)},
        "vars": {"gpu_pool": pool, "ansible_python_interpreter": sys.executable},
    }
    play = {
        "hosts": "gpu_nodes",
        "gather_facts": False,
        "tasks": [{**task, "delegate_to": "localhost"}],
    }
    inventory = _write(lab, "hosts.yml", {"gpu_nodes": group})
    playbook = _write(lab, "play.yml", [play])
    settings = {
        "ANSIBLE_COLLECTIONS_PATH": f".collections:{PEERS}",
        "ANSIBLE_CACHE_PLUGIN": "jsonfile",
        "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(lab.folder / "facts"),
    }
    seconds = lab.seconds(["ansible-playbook", "-i", inventory, playbook], settings)
    if label and _count_nodes(lab, f"{label}={pool}") != hosts:
        raise SystemExit(f"bench: not every Node got {label}")
    return seconds


def _count_nodes(lab: Lab, selector: str) -> int:
    names = lab("exec", "--", "kubectl", "get", "nodes", "-l", selector, "-o", "name")
    return len(names.split())


def _write(lab: Lab, name: str, content: object) -> str:
    """Returns the file's path."""
    path = lab.folder / name
    path.write_text(json.dumps(content))
    return str(path)
