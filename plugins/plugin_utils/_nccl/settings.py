"""What the probe is told on each node."""

from __future__ import annotations

from ...module_utils._common.findings import Json
from .outcome import Trial

_MAX_MIB = {"nccl": 1024, "gloo": 4}
_ITERATIONS = {"nccl": 10, "gloo": 2}


def probe_settings(options: Json, trial: Trial, node_rank: int, address: str, port: int) -> Json:
    backend, target = options["backend"], trial.targets[node_rank]
    settings = {
        **{
            name: options[name]
            for name in ("backend", "hcas", "interface", "gdr_level", "gid_index")
        },
        "attached": bool(options["network_attachment"]),
        "collectives": ["all_reduce", "all_gather", "reduce_scatter"],
        "max_bytes": (options["max_message_mib"] or _MAX_MIB[backend]) << 20,
        "iterations": _ITERATIONS[backend],
        "patience": options["timeout"] + options["pull_timeout"],  # a peer may still be pulling
        "nodes": len(trial.targets),
        "node_rank": node_rank,
        "ranks": target.ranks,
        "first_gpu": 0,
        "master_address": address,
        "master_port": port,
        "torchrun": None,
        "deadline": None,
        "command": [_filled(word, trial) for word in options["command"] or []],
    }
    if trial.hca:
        # A partner that names its adapters otherwise uses them all.
        port_of = next(
            (port for port in target.ports if port["name"] == trial.hca.partition(":")[0]), None
        )
        nearest = port_of["nearest_gpus"] if port_of else []
        settings.update(
            hcas=[trial.hca] if port_of else None,
            collectives=["all_reduce"],
            first_gpu=(nearest or [0])[0],
        )
    return settings


def _filled(word: str, trial: Trial) -> str:
    slots = ",".join(f"{target.address}:{target.ranks}" for target in trial.targets)
    return word.replace("{hosts}", slots).replace(
        "{ranks}", str(sum(target.ranks for target in trial.targets))
    )
