"""What the probe is told on each node. It arrives as JSON in an environment variable."""

from __future__ import annotations

from typing import Literal, TypedDict

SETTINGS = "GPUFLEET_PROBE_SETTINGS"

Backend = Literal["nccl", "gloo"]
Collective = Literal["all_reduce", "all_gather", "reduce_scatter"]


class ProbeSettings(TypedDict):
    # What to measure.
    backend: Backend
    collectives: list[Collective]
    max_bytes: int  # the largest message
    iterations: int  # the calls in each timed batch
    command: list[str]  # a user's program that runs in place of torchrun; empty for none

    # Through which network.
    hcas: list[str] | None  # NAME or NAME:PORT; None for the fabric ports that the probe can open
    interface: str | None  # for bootstrap traffic; None lets the probe choose
    attached: bool  # whether the pod has a Multus network attachment
    gdr_level: str | None  # None leaves it to NCCL
    gid_index: int | None  # None leaves it to NCCL

    # With whom.
    nodes: int
    node_rank: int
    ranks: int  # on this node
    first_gpu: int  # the index of local rank 0's GPU
    master_address: str
    master_port: int
    torchrun: str | None  # None for that of the Python which runs the probe

    # For how long.
    patience: int  # seconds that the rendezvous, and each collective, waits for the peers
    deadline: int | None  # seconds until the probe ends itself; None where Kubernetes ends it
