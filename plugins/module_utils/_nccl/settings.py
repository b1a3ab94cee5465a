"""What the probe is told on each node."""

from __future__ import annotations

from .._common.findings import Json
from .outcome import Target

_MAX_MIB = {"nccl": 1024, "gloo": 4}
_ITERATIONS = {"nccl": 10, "gloo": 2}


def probe_settings(options: Json, group: list[Target], node_rank: int, address: str, port: int) -> Json:
    backend = options["backend"]
    return {
        **{name: options[name] for name in ("backend", "hcas", "interface", "gdr_level", "gid_index")},
        "attached": bool(options["network_attachment"]),
        "collectives": ["all_reduce", "all_gather", "reduce_scatter"],
        "max_bytes": (options["max_message_mib"] or _MAX_MIB[backend]) << 20,
        "iterations": _ITERATIONS[backend],
        "patience": options["timeout"] + options["pull_timeout"],  # a peer may still be pulling
        "nodes": len(group),
        "node_rank": node_rank,
        "ranks": group[node_rank].ranks,
        "master_address": address,
        "master_port": port,
    }
