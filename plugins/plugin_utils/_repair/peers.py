"""Chooses a known-good idle host to check a suspect against."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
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
_IN_REPAIR = "to be checked itself"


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


def best_first(design: Design | None, candidates: Iterable[Candidate]) -> list[Candidate]:
    """The like hosts. `design` is None for a host that does not show its GPUs."""
    alike = [each for each in candidates if _is_like(design, each.design)]
    latest_pass_first = sorted(alike, key=lambda each: each.last_pass, reverse=True)
    return sorted(latest_pass_first, key=_drawbacks)


def choose_peers(
    fleet: Fleet,
    api: Api | None,
    hosts: list[str],
    *,
    exclude: Collection[str] = (),
    waves: Sequence[set[str]] = (),
) -> dict[str, PeerChoice]:
    """A peer for each host, from the whole inventory but for its own wave and `exclude`.

    It is of the host's pool, unless the host is alone in that. Several hosts may get one peer.
    Without `waves`, the hosts are one wave.
    """
    waves = waves or [set(hosts)]
    wave_of = {host: wave for wave in waves for host in wave}
    pools = pools_of(fleet, hosts)
    sources = _sources_of_peers(pools, {pools[host] for host in hosts})
    never_free = set.intersection(*waves).union(exclude)
    wanted = set[str]().union(*sources.values()) - never_free
    candidates, why_not = _survey(fleet, api, [host for host in pools if host in wanted])
    why_not.update(dict.fromkeys(exclude, _IN_REPAIR))

    @cache
    def ranking(pool: str, design: Design | None) -> list[Candidate]:
        near = [candidates[other] for other in sources[pool] if other in candidates]
        return best_first(design, near)

    choices = {}
    for host, result in check_health(fleet, hosts, _HEALTH_SECONDS).items():
        design = None
        if result.get("hardware") and result["hardware"]["gpus"]:
            design = _design_of(result["hardware"])
        wave = wave_of[host]
        peer = next((each for each in ranking(pools[host], design) if each.host not in wave), None)
        if peer is None:
            choices[host] = PeerChoice(None, [_no_peer(host, sources[pools[host]], wave, why_not)])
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


def _sources_of_peers(pools: dict[str, str], wanted: set[str]) -> dict[str, list[str]]:
    """For each wanted pool its hosts, or all hosts if it has only one."""
    members = defaultdict(list)
    for host, pool in pools.items():
        members[pool].append(host)
    everyone = list(pools)
    return {pool: members[pool] if len(members[pool]) > 1 else everyone for pool in wanted}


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


def _no_peer(host: str, source: list[str], wave: set[str], why_not: dict[str, str]) -> Finding:
    reasons = []
    for other in islice((other for other in source if other != host), _REASONS_SHOWN):
        reason = _IN_REPAIR if other in wave else why_not.get(other, "of other hardware")
        reasons.append(f"{other} is {reason}")
    why = ", ".join(reasons) or "the inventory has no other GPU host"
    not_shown = len(source) - 1 - len(reasons)
    if not_shown:
        why += f" and {not_shown} more"
    message = f"{host} has no known-good idle peer: {why}."
    fix = "Free a healthy host with the same GPUs, or repair two such hosts together."
    return Finding("peer_in_doubt", message, fix, "warning", host)


def _is_a_spare(host: str, peer: Candidate) -> Finding:
    message = (
        f"The only peer for {host} is {peer.host}, a spare of the run {some(peer.spare_of)}. "
        "While a check loads it, the run cannot take it."
    )
    return Finding("peer_in_doubt", message, "None, or free another host.", "warning", host)
