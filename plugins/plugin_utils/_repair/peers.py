"""Chooses a known-good idle host to check a suspect against."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.text import some
from ...module_utils._gpu.hardware import HardwareFacts
from ...module_utils._gpu.labels import hardware_labels
from ...module_utils._history.protocol import NodeHistory
from ...module_utils._kube.api import Api
from .._common.fleet import Fleet
from .._gpu.host_health import check_health
from .._history.reading import histories
from .idle import IdleHost, idle_hosts, pools_of
from .standing_failures import gated

_HEALTH_SECONDS = 300
_REASONS_SHOWN = 4


class Design(NamedTuple):
    """Hosts are a measure for each other if this is the same."""

    model: str
    gpus: int
    link_layer: str | None  # None without a fabric port
    has_mig: bool = False


@dataclass(frozen=True)
class Candidate:
    """An idle host that is not unhealthy, and has no failed check against it."""

    host: str
    design: Design
    spare_of: tuple[str, ...] = ()
    is_degraded: bool = False
    is_repeat_offender: bool = False
    last_pass: str = ""  # UTC, in ISO 8601; empty if none is on record


@dataclass
class PeerChoice:
    peer: str | None
    findings: list[Finding] = field(default_factory=list)  # only warnings


def choose_peer(design: Design | None, candidates: Iterable[Candidate]) -> Candidate | None:
    """The best of the like hosts. `design` is None for a host that does not show its GPUs."""
    alike = [each for each in candidates if _is_like(design, each.design)]
    latest_pass_first = sorted(alike, key=lambda each: each.last_pass, reverse=True)
    return min(latest_pass_first, key=_drawbacks, default=None)


def choose_peers(
    fleet: Fleet, api: Api | None, hosts: list[str], *, exclude: Collection[str] = ()
) -> dict[str, PeerChoice]:
    """A peer for each host, from the whole inventory but for `hosts` and `exclude`.

    It is of the host's pool, unless the host is alone in that. Several hosts may get one peer.
    """
    pools = pools_of(fleet, hosts)
    neighbours = {host: _neighbours(host, pools) for host in hosts}
    in_repair = {*hosts, *exclude}
    wanted = set[str]().union(*neighbours.values()) - in_repair
    candidates, why_not = _survey(fleet, api, [host for host in pools if host in wanted])
    why_not.update(dict.fromkeys(in_repair, "to be checked itself"))

    choices = {}
    for host, result in check_health(fleet, hosts, _HEALTH_SECONDS).items():
        design = None
        if result.get("hardware") and result["hardware"]["gpus"]:
            design = _design_of(result["hardware"])
        near = [candidates[other] for other in neighbours[host] if other in candidates]
        peer = choose_peer(design, near)
        if peer is None:
            choices[host] = PeerChoice(None, [_no_peer(host, neighbours[host], why_not)])
        elif peer.spare_of:
            choices[host] = PeerChoice(peer.host, [_is_a_spare(host, peer)])
        else:
            choices[host] = PeerChoice(peer.host)
    return choices


def _drawbacks(candidate: Candidate) -> tuple[bool, ...]:
    """The worst first."""
    return (bool(candidate.spare_of), candidate.is_repeat_offender, candidate.is_degraded)


def _is_like(suspect: Design | None, peer: Design) -> bool:
    """A suspect may have lost a GPU or its adapters, which is for the checks to show."""
    if suspect is None:
        return not peer.has_mig
    if peer.has_mig and not suspect.has_mig:  # it could not join the NCCL check
        return False
    has_same_fabric = suspect.link_layer in (None, peer.link_layer)
    return suspect.model == peer.model and suspect.gpus <= peer.gpus and has_same_fabric


def _design_of(facts: HardwareFacts) -> Design:
    link_layers = [port["link_layer"] for port in facts["nics"] if port["fabric"]]
    model = hardware_labels(facts).get("gpu.model", "")
    gpus = facts["gpus"] or []
    has_mig = any(gpu["mig_enabled"] for gpu in gpus)
    return Design(model, len(gpus), next(iter(link_layers), None), has_mig)


def _neighbours(host: str, pools: dict[str, str]) -> list[str]:
    others = [other for other in pools if other != host]
    return [other for other in others if pools[other] == pools[host]] or others


def _survey(
    fleet: Fleet, api: Api | None, hosts: list[str]
) -> tuple[dict[str, Candidate], dict[str, str]]:
    """Those that can be a peer, and why each other cannot."""
    found = idle_hosts(fleet, api, hosts)
    failures = gated(fleet, list(found.idle))
    try:
        history_of = histories(fleet, found.idle)
    except FleetError:
        history_of = {}  # it only orders the candidates

    candidates = {}
    why_not = dict(found.why_not)
    for host, idle in found.idle.items():
        if idle.health == "unhealthy":
            why_not[host] = "unhealthy"
        elif failures[host]:
            why_not[host] = f"yet to pass its {some(sorted(failures[host]))} check again"
        else:
            candidates[host] = _candidate(host, idle, history_of.get(host))
    return candidates, why_not


def _candidate(host: str, idle: IdleHost, history: NodeHistory | None) -> Candidate:
    passes = []
    if history:
        checks = history["last_checks"].values()
        passes = [check["time"] for check in checks if check["verdict"] == "pass"]
    return Candidate(
        host=host,
        design=_design_of(idle.facts),
        spare_of=tuple(idle.spare_of),
        is_degraded=idle.health == "degraded",
        is_repeat_offender=bool(history and history["repeat_offender"]),
        last_pass=max(passes, default=""),
    )


def _no_peer(host: str, neighbours: list[str], why_not: dict[str, str]) -> Finding:
    reasons = [f"{other} is {why_not.get(other, 'of other hardware')}" for other in neighbours]
    why = some(reasons, _REASONS_SHOWN) or "the inventory has no other GPU host"
    message = f"{host} has no known-good idle peer: {why}."
    fix = "Free a healthy host with the same GPUs, or repair two such hosts together."
    return Finding("peer_in_doubt", message, fix, "warning", host)


def _is_a_spare(host: str, peer: Candidate) -> Finding:
    message = (
        f"The only peer for {host} is {peer.host}, a spare of the run {some(peer.spare_of)}. "
        "While a check loads it, the run cannot take it."
    )
    return Finding("peer_in_doubt", message, "None, or free another host.", "warning", host)
