"""What goes into a probe, and what comes out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...module_utils._common.findings import Finding
from ...module_utils._common.module import Request
from ...module_utils._gpu.hardware import Port
from ...module_utils._nccl.on_host import ProbeReply


@dataclass(frozen=True)
class Target:
    """A host that can be probed."""

    host: str
    node: str  # its name in Kubernetes
    gpus: int  # how many to ask Kubernetes for
    ranks: int
    rack: str | None = None  # None if the inventory names none
    address: str = ""  # by which its peers reach it
    model: str = ""  # of its GPUs
    has_nvlink: bool = True  # between all of its GPUs
    ports: tuple[Port, ...] = ()  # of the training fabric
    listed_ports: tuple[str, ...] | None = None  # its gpu_fabric_ports; None if it has none


@dataclass(frozen=True)
class Trial:
    """One probe across some hosts. The first has rank 0."""

    targets: tuple[Target, ...]
    hca: str | None = None  # the only adapter to use; None for all

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(target.host for target in self.targets)

    @property
    def spans_hosts(self) -> bool:
        return len(self.targets) > 1

    @property
    def is_pair(self) -> bool:
        return len(self.targets) == 2


@dataclass
class Outcome:
    """What came of a trial on one host."""

    log: str = ""
    exit_code: int | None = None  # None if it was still running, or never ran
    fault: Finding | None = None  # why the probe could not start on this host


class Program(Protocol):
    """What a launcher runs: the NCCL probe, or the burn. Its log is its whole result."""

    name: str  # with which the names of its Jobs start
    code: str  # its bundle
    module: str  # the internal module that serves its `requests`
    has_rendezvous: bool  # its pods find each other by a Service

    def pod_settings(
        self, trial: Trial, master_address: str, *, on_host_network: bool
    ) -> Sequence[Mapping[str, object]]:
        """What each target's pod is told, in order."""

    def requests(self, trial: Trial) -> dict[str, Request[ProbeReply]]:
        """By host, the calls that run it over SSH. The first host speaks for any that has none."""


# Runs trials that share no host, all at once. Gives each trial's outcomes by host, in order.
Launcher = Callable[[list[Trial]], list[dict[str, Outcome]]]
