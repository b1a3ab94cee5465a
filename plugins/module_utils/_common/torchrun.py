"""torchrun's own flags, for a supervised run and for the NCCL probe."""

from __future__ import annotations

_NODE_RANK = "--node_rank"


def torchrun_flags(
    *,
    nodes: int,
    node_rank: int,
    ranks_per_node: int | str,
    master_address: str,
    master_port: int,
    rendezvous_id: str | None = None,
    rendezvous_timeout: int | None = None,
) -> list[str]:
    """The flags for one node. torchrun restarts nothing by itself.

    The static rendezvous keeps each host at its rank, which checkpoints on local disks rely on.
    """
    flags = [
        f"--nnodes={nodes}",
        f"{_NODE_RANK}={node_rank}",
        f"--nproc_per_node={ranks_per_node}",
        f"--master_addr={master_address}",
        f"--master_port={master_port}",
    ]
    if rendezvous_id is not None:
        flags.append(f"--rdzv_id={rendezvous_id}")
    if rendezvous_timeout is not None:
        flags.append(f"--rdzv_conf=timeout={rendezvous_timeout}")
    return [*flags, "--max_restarts=0"]


def node_rank_in(command: list[str]) -> int | None:
    """The node rank of a command that has these flags."""
    for word in command:
        flag, _equals, value = word.partition("=")
        if flag == _NODE_RANK and value.isdecimal():
            return int(value)
    return None
