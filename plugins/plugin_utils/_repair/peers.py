"""Chooses a known-good idle host to check a suspect against."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.text import some
from ...module_utils._gpu.hardware import HardwareFacts
from ...module_utils._gpu.labels import hardware_labels
from ...module_utils._gpu.ports import full_name, is_active, rate_gbit
from ...module_utils._history.protocol import NodeHistory
from ...module_utils._kube.api import Api
from .._common.fleet import Fleet
from .._gpu.host_health import check_health
from .._history.reading import histories
from .idle import IdleHost, idle_hosts
from .standing_failures import gated

_HEALTH_SECONDS = 300
_REASONS_SHOWN = 4
_SHORTLISTED = 8
_IN_REPAIR = "to be checked itself"


class Design(NamedTuple):
    """Hosts are a measure for each other if this is the same."""

    model: str
    gpus: int
    link_layer: str | None  # None without a fabric port
    has_mig: bool = False


class Need(NamedTuple):
    """Suspects for which this is the same have the same candidates."""

    pool: str
    design: Design | None  # None for a host that does not show its GPUs


@dataclass(frozen=True)
class Candidate:
    """An idle host that is not unhealthy, and has no failed check against it."""

    host: str
    design: Design
    spare_of: tuple[str, ...] = ()
    is_degraded: bool = False
    is_repeat_offender: bool = False
    active_ports: tuple[tuple[str, float], ...] = ()  # each with its rate
    # UTC, in ISO 8601; empty if none is on record. A later pass is no change in the host.
    last_pass: str = field(default="", compare=False)


@dataclass
class PeerChoice:
    peer: str | None
    findings: list[Finding] = field(default_factory=list)  # only warnings


def best_first(design: Design | None, candidates: Iterable[Candidate]) -> list[Candidate]:
    """The like hosts. `design` is None for a host that does not show its GPUs."""
    alike = [each for each in candidates if _is_like(design, each.design)]
    latest_pass_first = sorted(alike, key=lambda each: each.last_pass, reverse=True)
    return sorted(latest_pass_first, key=_drawbacks)


class PeerFinder:
    """`pools` has the whole inventory.

    A survey visits every idle host of a pool. So later waves first try its best few again.
    """

    def __init__(self, fleet: Fleet, api: Api | None, pools: Mapping[str, str]) -> None:
        self._fleet = fleet
        self._api = api
        self._pools = pools
        self._sources = _sources_of_peers(pools)
        self._shortlists: dict[Need, list[Candidate]] = {}

    def choose(
        self, hosts: list[str], *, exclude: Collection[str] = (), waves: Sequence[set[str]] = ()
    ) -> dict[str, PeerChoice]:
        """A peer for each host, from the whole inventory but for its own wave and `exclude`.

        It is of the host's pool, unless the host is alone in that. Several hosts may get one peer.
        Without `waves`, the hosts are one wave.
        """
        waves = waves or [set(hosts)]
        wave_of = {host: wave for wave in waves for host in wave}
        never_free = set.intersection(*waves).union(exclude)
        need_of = self._needs_of(hosts)
        needs = set(need_of.values())

        rankings = self._shortlists_now(needs, never_free)
        why_not: dict[str, str] = {}
        if not all(_first_outside(wave_of[host], rankings[need_of[host]]) for host in hosts):
            rankings, why_not = self._survey_pools(needs, never_free)
            why_not.update(dict.fromkeys(exclude, _IN_REPAIR))

        choices = {}
        for host, need in need_of.items():
            wave = wave_of[host]
            peer = _first_outside(wave, rankings[need])
            if peer is None:
                source = self._sources[need.pool]
                choices[host] = PeerChoice(None, [_no_peer(host, source, wave, why_not)])
            elif peer.spare_of:
                choices[host] = PeerChoice(peer.host, [_is_a_spare(host, peer)])
            else:
                choices[host] = PeerChoice(peer.host)
        return choices

    def _needs_of(self, hosts: list[str]) -> dict[str, Need]:
        needs = {}
        for host, result in check_health(self._fleet, hosts, _HEALTH_SECONDS).items():
            design = None
            if result.get("hardware") and result["hardware"]["gpus"]:
                design = _design_of(result["hardware"])
            needs[host] = Need(self._pools[host], design)
        return needs

    def _survey_pools(
        self, needs: set[Need], never_free: set[str]
    ) -> tuple[dict[Need, list[Candidate]], dict[str, str]]:
        """The ranking for each need, and why each host that is in none cannot be a peer."""
        wanted = set[str]().union(*(self._sources[need.pool] for need in needs)) - never_free
        in_order = [host for host in self._pools if host in wanted]
        candidates, why_not = _survey(self._fleet, self._api, in_order)

        rankings = {}
        for need in needs:
            near = [candidates[host] for host in self._sources[need.pool] if host in candidates]
            rankings[need] = best_first(need.design, near)
            # One with a drawback is a last resort, so each wave looks for a better one.
            best = rankings[need][:_SHORTLISTED]
            self._shortlists[need] = [each for each in best if not any(_drawbacks(each))]
        return rankings, why_not

    def _shortlists_now(
        self, needs: set[Need], never_free: set[str]
    ) -> dict[Need, list[Candidate]]:
        """Those that are still idle, and unchanged. Only the whole pool could judge a change."""
        rankings = {}
        for need in needs:
            earlier = self._shortlists.get(need, [])
            hosts = [each.host for each in earlier if each.host not in never_free]
            candidates, _why_not = _survey(self._fleet, self._api, hosts)
            unchanged = [each for each in candidates.values() if each in earlier]
            rankings[need] = best_first(need.design, unchanged)
        return rankings


def _first_outside(wave: set[str], ranking: list[Candidate]) -> Candidate | None:
    return next((each for each in ranking if each.host not in wave), None)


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


def _sources_of_peers(pools: Mapping[str, str]) -> dict[str, list[str]]:
    """For each pool its hosts, or all hosts if it has only one."""
    members = defaultdict(list)
    for host, pool in pools.items():
        members[pool].append(host)
    everyone = list(pools)
    return {pool: hosts if len(hosts) > 1 else everyone for pool, hosts in members.items()}


def _survey(
    fleet: Fleet, api: Api | None, hosts: list[str]
) -> tuple[dict[str, Candidate], dict[str, str]]:
    """Those that can be a peer, and why each other cannot."""
    if not hosts:
        return {}, {}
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
    active_ports = filter(is_active, idle.facts["nics"])
    return Candidate(
        host=host,
        design=_design_of(idle.facts),
        spare_of=tuple(idle.spare_of),
        is_degraded=idle.health == "degraded",
        is_repeat_offender=bool(history and history["repeat_offender"]),
        active_ports=tuple((full_name(port), rate_gbit(port)) for port in active_ports),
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
