"""What the burn is told on each host. It arrives as the NCCL probe's settings do."""

from __future__ import annotations

from typing import Literal, TypedDict

Device = Literal["cuda", "cpu"]

START_SECONDS = 180  # for importing PyTorch from a cold disk, and for CUDA to come up
HANG_SECONDS = 20  # a GPU that overruns a step by this much has hung


class BurnSettings(TypedDict):
    device: Device
    seconds: float  # of load, for all tests together
    # UUIDs, of which it loads those that it sees; None for all. On CPUs, a name for each worker.
    gpus: list[str] | None
    nvidia_smi: str | None  # its path; None to search for it
    torchrun: str | None  # the job's; None if the Python that runs the burn has PyTorch
    # Hosts may share their CPUs, so on CPUs they take turns.
    hosts: int  # how many burn at once
    place: int  # of this host among them, from 0
    deadline: int | None  # seconds until the burn ends itself; None where Kubernetes ends it
