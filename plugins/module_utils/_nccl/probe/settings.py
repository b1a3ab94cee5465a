"""What the probe is told on each node. It arrives as JSON in an environment variable."""

from __future__ import annotations

from typing import Literal, TypedDict

SETTINGS = "GPUFLEET_PROBE_SETTINGS"
OUT_OF_TIME = 124  # the exit code of a probe that was ended before it was through

Backend = Literal["nccl", "gloo"]
Collective = Literal["all_reduce", "all_gather", "reduce_scatter"]


class HostPort(TypedDict):
    """A port of the host's training fabric, by which a pod knows it or its virtual functions."""

    name: str  # as mlx5_0:1
    pci_address: str | None  # of its physical function; None if it has none, as Soft-RoCE


class ProbeSettings(TypedDict):
    # What to measure.
    backend: Backend
    collectives: list[Collective]
    max_bytes: int  # the largest message
    iterations: int  # the calls in each timed batch
    command: list[str]  # a user's program that runs in place of torchrun; empty for none

    # Through which network.
    hcas: list[str] | None  # NAME or NAME:PORT; empty for no RDMA; None for the host's fabric
    host_fabric: list[HostPort]  # as the host's health check found it
    interface: str | None  # for bootstrap traffic; None lets the probe choose
    attached: bool  # whether the pod has a Multus network attachment
    gdr_level: str | None  # None leaves it to NCCL
    gid_index: int | None  # None leaves it to NCCL
    ring: bool  # ask for the ring algorithm, unless the environment speaks against it
    multi_node_nvlink: bool  # NCCL may use it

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
