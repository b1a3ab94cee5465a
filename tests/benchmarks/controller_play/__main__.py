"""Runs play.yml on as many scripted hosts as the argument says, and prints its costs in JSON."""

import copy
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.kinds import NAMESPACE, NODE, QUEUE
from tests.benchmarks.controller import Cost
from tests.benchmarks.controller_play.api_server import Objects, serving
from tests.lab.paths import CHECKOUT
from tests.support import clusters, platforms

_PLAY = Path(__file__).with_name("play.yml")
_HOSTS_IN_A_RACK = 4
_ONE_FAULT_IN = 32  # hosts
_DESTS = ("/mnt/nvme/images", "/mnt/nvme/text")
_RUNS = {"a dry run": ["--check"], "the first run": [], "an unchanged run": []}

_RUNTIME = {
    "image": "{{ image }}",
    "queue": "training",
    "topology": {"mode": "hard", "highest_tier": 1},
}
_DECLARED = {
    "gpufleet_topology": True,
    "gpufleet_datasets": [{"src": "s3://{{ bucket }}" + dest, "dest": dest} for dest in _DESTS],
    "gpufleet_queues": [{"name": name} for name in ("training", "research")],
    "gpufleet_runtimes": [
        {"name": name, "framework": name, **_RUNTIME} for name in ("torch", "tensorflow")
    ],
    "bucket": "datasets",
    "image": "registry.example/trainer:1",
}


def _costs(hosts: int) -> dict[str, Cost]:
    names = [f"gpu{number:04}" for number in range(hosts)]
    with tempfile.TemporaryDirectory() as scratch, serving(_cluster(names)) as kubeconfig:
        folder = Path(scratch)
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        _write_inventory(folder, names)
        _write_results(folder, names)
        return {run: _play(folder, hosts, options) for run, options in _RUNS.items()}


def _cluster(names: list[str]) -> Objects:
    objects = {QUEUE.path(None, "root"): clusters.queue("root")}
    objects[NAMESPACE.path(None, "default")] = {"metadata": {"name": "default"}}
    for name in names:
        node = clusters.node(name)
        node["metadata"]["uid"] = name
        objects[NODE.path(None, name)] = node
    return objects


def _write_inventory(folder: Path, names: list[str]) -> None:
    hosts = {}
    for number, name in enumerate(names):
        hosts[name] = {"gpu_pool": "train", "gpu_rack": f"rack{number // _HOSTS_IN_A_RACK}"}
    (folder / "hosts.json").write_text(json.dumps({"gpu_nodes": {"hosts": hosts}}))
    (folder / "group_vars").mkdir()
    (folder / "group_vars/all.json").write_text(json.dumps(_DECLARED))


def _write_results(folder: Path, names: list[str]) -> None:
    """DGX H100 hosts, of which a few have a slow port."""
    shape = platforms.WITH_A_FABRIC["DGX H100"]
    healthy = platforms.checked(shape)
    slow = platforms.checked(shape.changed(shape.fabric[0], gbit=100))
    with open(folder / "results", "w") as file:
        for number, name in enumerate(names, 1):
            checked = copy.deepcopy(healthy if number % _ONE_FAULT_IN else slow)
            for index, gpu in enumerate(checked["hardware"]["gpus"]):
                gpu.update(uuid=f"GPU-{name}-{index}", serial=f"{number}{index}")
            checked["ansible_facts"] = {"gpufleet": checked["hardware"]}
            staged = [_staged(dest) for dest in _DESTS]
            registered = {"gpu_node_checked": checked, "datasets_results": staged}
            print(json.dumps([name, registered]), file=file)


def _staged(dest: str) -> dict[str, Any]:
    amounts = {"files": 1000, "bytes": 10**12, "bytes_from_origin": 0, "bytes_from_peers": 0}
    return {"dest": dest, "changed": True, "findings": [], "digest": "sha256:ab", **amounts}


def _play(folder: Path, hosts: int, options: list[str]) -> Cost:
    environment = {
        **os.environ,
        "KUBECONFIG": str(folder / "kubeconfig"),
        "SCRIPTED_HOSTS": str(folder / "results"),
        "XDG_STATE_HOME": str(folder),
    }
    command = [sys.executable, "-m", "ansible", "playbook", str(_PLAY), *options]
    with open(folder / "output", "w") as output:
        play = subprocess.Popen(
            [*command, "-i", str(folder / "hosts.json")],
            cwd=CHECKOUT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    _pid, status, usage = os.wait4(play.pid, 0)

    printed = (folder / "output").read_text()
    expected = [f"{hosts - hosts // _ONE_FAULT_IN} healthy", f"verified on {hosts:,} nodes"]
    if status or not all(words in printed for words in expected):
        raise SystemExit(f"bench: the play failed, or lacks one of {expected}:\n{printed[-3000:]}")
    return Cost(seconds=usage.ru_utime + usage.ru_stime, mebibytes=usage.ru_maxrss / 1024)


if __name__ == "__main__":
    print(json.dumps(_costs(int(sys.argv[1]))))
