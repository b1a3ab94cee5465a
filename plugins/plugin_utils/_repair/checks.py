"""Runs the burn, RDMA and NCCL checks on given hosts, as the inventory configures them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, cast

from ...module_utils._common.findings import Finding, FleetError, errors, from_dicts
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._gpu.hardware import HardwareFacts
from ...module_utils._kube.api import Api
from .._burn import options as burn_options
from .._burn.check import BurnCheck
from .._common.fleet import Fleet
from .._gpu.host_health import pool_of
from .._nccl import options as nccl_options
from .._nccl.check import Check
from .._nccl.results import HostVerdict, Verdict
from .._rdma import options as rdma_options
from .._rdma.check import check_rdma
from .idle import pools_of
from .standing_failures import lift, standing_failures

ActiveCheck = Literal["burn", "rdma", "nccl"]
Say = Callable[[str], None]

CHECKS: tuple[ActiveCheck, ...] = ("burn", "rdma", "nccl")  # in the order of site.yml

_TITLES = {"burn": "burn check", "rdma": "RDMA check", "nccl": "NCCL check"}
_MODULES = {"burn": "gpu_burn_check", "rdma": "rdma_check", "nccl": "nccl_check"}
_FROM_INVENTORY = {
    "burn": burn_options.from_inventory,
    "rdma": rdma_options.from_inventory,
    "nccl": nccl_options.from_inventory,
}
_SWITCHES = {
    "burn": "nccl_validate_burn",
    "rdma": "nccl_validate_rdma",
    "nccl": "nccl_validate_enabled",
}
_ON_UNLESS_SAID = ("burn", "nccl")
_TRUE = ("true", "yes", "on", "1")  # as Ansible's `bool` reads them
_CANNOT_TELL = ("nccl_cannot_tell", "rdma_cannot_tell")
_NO_PEER = ("nccl_no_peer", "rdma_no_peer")
_NO_PORTS = "rdma_skipped_no_ports"
_BY_HAND = "To put it back unproved, use node_maintenance with state: in."


@dataclass
class Proof:
    """What the checks made of one host. Unless it passed all that apply, an error says why."""

    peer: str | None = None
    verdicts: dict[ActiveCheck, Verdict] = field(default_factory=dict)  # of those that ran
    findings: list[Finding] = field(default_factory=list)
    broke_off: bool = False  # a check did, for a fault of no host


def run_active_checks(
    fleet: Fleet,
    api: Api | None,
    wanted: Mapping[str, Collection[ActiveCheck]],
    peers: Mapping[str, str | None],
    say: Say,
) -> dict[str, Proof]:
    """Runs each host's `wanted` checks. A host that fails one gets no further one.

    A pass lifts that check's quarantine and launch gate. A peer is never gated or quarantined.
    The hosts of a pool that have no peer are tried with each other. Not for check mode.
    """
    proofs = {host: Proof(peers.get(host)) for host in wanted}
    for check in CHECKS:
        due = {}
        for host, proof in proofs.items():
            if check in wanted[host] and "fail" not in proof.verdicts.values():
                due[host] = proof
        for group in _groups(fleet, check, due):
            _prove(fleet, api, check, group, say)
    return proofs


def checks_for(fleet: Fleet, api: Api | None, hosts: list[str]) -> dict[str, list[ActiveCheck]]:
    """Those that the inventory leaves on for each host, and any that it has yet to pass again."""
    standing = standing_failures(fleet, api, hosts)
    checks: dict[str, list[ActiveCheck]] = {}
    for host in hosts:
        switches = fleet.host_variables(host, *_SWITCHES.values())
        checks[host] = []
        for check in CHECKS:
            switch = switches[_SWITCHES[check]]
            is_on = str(switch).lower() in _TRUE or (switch is None and check in _ON_UNLESS_SAID)
            if is_on or check in standing[host]:
                checks[host].append(check)
    return checks


def ruled_out_by_mig(facts: HardwareFacts) -> list[ActiveCheck]:
    """The burn needs one whole GPU, and NCCL needs all of them whole."""
    are_split = [gpu["mig_enabled"] for gpu in facts["gpus"] or []]
    if not any(are_split):
        return []
    if all(are_split):
        return ["burn", "nccl"]
    return ["nccl"]


def options_of(fleet: Fleet, check: ActiveCheck) -> AnsibleData:
    """As the check's own task would get them. Raises FleetError if they are wrong."""
    given = {**fleet.cluster(), **_FROM_INVENTORY[check](fleet)}
    # Each host is judged by itself here, so a neighbour that is skipped must not spoil its pass.
    return fleet.validated(_MODULES[check], {**given, "hosts": None, "min_coverage_percent": 0})


def _groups(fleet: Fleet, check: ActiveCheck, proofs: dict[str, Proof]) -> list[dict[str, Proof]]:
    """The hosts that go into one run of the check, with their peers."""
    groups: dict[tuple[str, str | None], dict[str, Proof]] = defaultdict(dict)
    for host, proof in proofs.items():
        # In a larger group, the network checks would pair suspects with each other.
        is_paired = check != "burn" and proof.peer is not None
        groups[pool_of(fleet, host), host if is_paired else None][host] = proof
    return list(groups.values())


def _prove(
    fleet: Fleet, api: Api | None, check: ActiveCheck, proofs: dict[str, Proof], say: Say
) -> None:
    hosts = list(proofs)
    peers = sorted({proof.peer for proof in proofs.values() if proof.peer} - set(hosts))
    group = fleet.with_hosts([*hosts, *peers])
    try:
        options = options_of(group, check)
        results = _run(check, options, group, peers, say)
        passed = [host for host in hosts if _has_passed(results[host])]
        not_lifted = {}
        if check != "rdma":  # which neither gates nor quarantines
            not_lifted = lift(fleet, api, check, options, passed, say)
    except FleetError as error:
        for host, proof in proofs.items():
            proof.verdicts[check] = "inconclusive"
            proof.broke_off = True
            proof.findings.append(error.finding.on(host))
        return

    for host, proof in proofs.items():
        proof.verdicts[check] = results[host]["verdict"]
        if _has_no_network_to_prove(fleet, host, results):
            proof.findings += from_dicts(results[host]["findings"])
            continue
        findings = _findings(host, check, results[host], proof.peer)
        findings += not_lifted.get(host, [])
        if proof.peer and results[proof.peer]["verdict"] != "pass":
            findings.append(_about_the_peer(proof.peer, check, results[proof.peer]))
        proof.findings += [finding.on(host) for finding in findings]


def _run(
    check: ActiveCheck, options: AnsibleData, fleet: Fleet, peers: list[str], say: Say
) -> Mapping[str, HostVerdict]:
    if check == "burn":
        of_burn = cast(burn_options.BurnOptions, options)
        return BurnCheck(of_burn, fleet, say, check_mode=False, peers=peers).run()
    if check == "rdma":
        of_rdma = cast(rdma_options.RdmaOptions, options)
        return check_rdma(of_rdma, fleet, say, check_mode=False, peers=peers)
    of_nccl = cast(nccl_options.NcclOptions, options)
    return Check(of_nccl, fleet, say, peers=peers).run(check_mode=False)


def _has_passed(result: HostVerdict) -> bool:
    return result["verdict"] == "pass" and not result.get("failed") and not _is_partial(result)


def _is_partial(result: HostVerdict) -> bool:
    """The burn passes a host on its idle GPUs alone."""
    return "burn_skipped_busy" in _codes(result)


def _has_no_network_to_prove(fleet: Fleet, host: str, results: Mapping[str, HostVerdict]) -> bool:
    """True on plain Ethernet for the RDMA check, and in a pool of one. It could never pass."""
    if len(results) > 1:
        return all(_NO_PORTS in _codes(result) for result in results.values())
    if _codes(results[host]).isdisjoint([_NO_PORTS, *_NO_PEER]):
        return False
    pools = pools_of(fleet, [host])
    return list(pools.values()).count(pools[host]) == 1


def _codes(result: HostVerdict) -> set[str]:
    return {finding["code"] for finding in result["findings"]}


def _findings(
    host: str, check: ActiveCheck, result: HostVerdict, peer: str | None
) -> list[Finding]:
    """The check's own, with an error unless the host has passed."""
    findings = []
    for finding in from_dicts(result["findings"]):
        if peer and finding.code in _CANNOT_TELL:
            message = f"{host} failed the {_TITLES[check]} with the known-good peer {peer}."
            fix = f"Check the adapters, cables and switch ports of {host}."
            findings.append(Finding("not_proved", message, fix))
        else:
            findings.append(finding)
    if _has_passed(result) or errors(findings):
        return findings

    reason = findings[0]
    message = f"The {_TITLES[check]} has not proved {host}. {reason.message}"
    return [Finding("not_proved", message, f"{reason.fix} {_BY_HAND}"), *findings[1:]]


def _about_the_peer(peer: str, check: ActiveCheck, result: HostVerdict) -> Finding:
    reason = Finding.from_dict(result["findings"][0])
    message = f"The peer {peer} has no pass in the {_TITLES[check]}. {reason.message}"
    fix = f"It stays in service. If in doubt of it, run {_MODULES[check]} on it with others."
    return replace(reason, code="peer_in_doubt", message=message, fix=fix, severity="warning")
