"""Whether the hosts' faults end an attempt, or explain its end. Nothing here does anything.

Moments are those of time.monotonic(), on the orchestrator.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ..._common.findings import Finding
from ..._common.text import count, some
from ..policy import Ending

# All in seconds.
_SETTLE = 3  # in which a fault that strikes all hosts is reported by all
_SEEN_LATE = 20  # by so much training may stop before its port is seen to be down
_BITES_WITHIN = 60  # training that goes on for so long does without the port

# How an attempt ends when one of its ranks can no longer take part.
_NETWORK_ECHOES = ("network", "nccl_timeout")
_ECHOES = (*_NETWORK_ECHOES, "stall", "rendezvous", "unknown", "killed", "gpu_fault")


class Failure(NamedTuple):
    """Of a GPU that the run may use, or of a fabric port."""

    host: str
    finding: Finding
    began_at: float
    is_over: bool = False


class Training(NamedTuple):
    hosts: int  # how many it has
    moved_at: float  # when it last did
    has_stopped: bool  # and is not just in a pause
    longest_pause: float  # that it has survived


def is_shared(gpus: list[Failure], hosts: int) -> bool:
    """What strikes most hosts, as an NVLink switch can, is not mended by spares."""
    sick = len(hosts_with(gpus))
    return sick > 1 and sick > hosts / 2


def hosts_with(failures: list[Failure]) -> list[str]:
    return list(dict.fromkeys(failure.host for failure in failures))


def ending_for_gpus(
    gpus: list[Failure], training: Training, spares: Collection[str], now: float
) -> Ending | None:
    """`gpus` has the earliest first. Without a spare for each, an end gains nothing but time."""
    if not gpus:
        return None
    can_move = len(spares) >= len(hosts_with(gpus)) and not is_shared(gpus, training.hosts)
    has_settled = now - gpus[0].began_at >= _SETTLE
    if training.has_stopped or (can_move and has_settled):
        return _gpu_fault(gpus, training)
    return None


def ending_for_ports(ports: list[Failure], training: Training) -> Ending | None:
    """Ports flap, and NCCL may not use this one. So training must have stopped along with it."""
    if not training.has_stopped:
        return None
    return _port_down(_at_the_stop(ports, training))


def explained(
    ending: Ending, gpus: list[Failure], ports: list[Failure], training: Training
) -> Ending:
    """A rank's log seldom tells that a GPU or a port was at the root."""
    if ending.cause == "node_lost":
        return ending
    if gpus and (ending.cause in _ECHOES or ending.host in hosts_with(gpus)):
        return _gpu_fault(gpus, training)

    names_nobody = ending.cause == "stall" and ending.host is None
    culprits = []
    if ending.cause in (*_NETWORK_ECHOES, "stall"):
        culprits = _at_the_stop(ports, training)
    if not culprits and (ending.cause in _NETWORK_ECHOES or names_nobody):
        culprits = [port for port in ports if not port.is_over]
    return _port_down(culprits) or ending


def is_harmless(port: Failure, training: Training) -> bool:
    """Whether training has outlived it."""
    return training.moved_at - port.began_at > _BITES_WITHIN


def _at_the_stop(ports: list[Failure], training: Training) -> list[Failure]:
    """One that failed far into a pause did not cause it."""
    latest = training.moved_at + max(_SEEN_LATE, training.longest_pause)
    return [port for port in ports if port.began_at <= latest and not is_harmless(port, training)]


def _port_down(culprits: list[Failure]) -> Ending | None:
    """Ports that fail on several hosts at once have a switch in common."""
    if len(hosts_with(culprits)) != 1:
        return None
    first = culprits[0]
    return Ending("port_down", first.host, f"{first.finding.message} Training then stopped.")


def _gpu_fault(gpus: list[Failure], training: Training) -> Ending:
    first = gpus[0]
    if not is_shared(gpus, training.hosts):
        return Ending("gpu_fault", first.host, first.finding.message)
    hosts = hosts_with(gpus)
    evidence = f"GPUs have failed on {count(len(hosts), 'host')}: {some(hosts)}."
    return Ending("gpu_fault", None, f"{evidence} On {first.host}: {first.finding.message}")
