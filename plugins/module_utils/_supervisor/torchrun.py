"""The command and environment of an attempt on one node."""

from __future__ import annotations

from .._common.findings import Json


def command(settings: Json, attempt_id: str, node_rank: int, master: Json) -> list[str]:
    # The static rendezvous keeps each host at its rank, which checkpoints on local disks rely on.
    return [
        settings["torchrun"],
        f"--nnodes={len(settings['hosts'])}",
        f"--node_rank={node_rank}",
        f"--nproc_per_node={settings['nproc_per_node']}",
        f"--master_addr={master['address']}",
        f"--master_port={settings['master_port'] or master['free_port']}",
        f"--rdzv_id={attempt_id}",
        "--max_restarts=0",
        *settings["command"],
    ]


def environment(settings: Json, number: int) -> dict[str, str]:
    ours = {"PYTHONUNBUFFERED": "1", "GPUFLEET_RUN": settings["name"], "GPUFLEET_ATTEMPT": number}
    return {name: str(value) for name, value in {**ours, **settings["env"]}.items()}
