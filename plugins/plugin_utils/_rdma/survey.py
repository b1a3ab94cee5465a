"""Looks at the hosts before a check, to see which can take part."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import cast

from ...module_utils._common.findings import Finding, errors, from_dicts
from ...module_utils._common.module import request
from ...module_utils._common.text import some
from ...module_utils._gpu.fabric import find_fabric
from ...module_utils._gpu.gids import Gid
from ...module_utils._gpu.hardware import HardwareFacts, Nic
from ...module_utils._gpu.health.protocol import HealthOptions, HealthResult
from ...module_utils._gpu.ports import full_name
from ...module_utils._gpu.smi_output import gpu_processes
from ...module_utils._kube.busy import GpuHolders
from ...module_utils._rdma.on_host import survey_host
from ...module_utils._rdma.protocol import HostSurvey, Perftest
from .._common.fleet import Fleet, ask
from .._gpu.host_health import health_options, pool_of
from .._gpu.pool_ports import revised_by_pools
from .options import RdmaOptions

PROBE_MODULE = "gpufleet.ops._rdma_probe"

_SURVEY_CALLS = 6  # of nvidia-smi and of perftest, each with a timeout of its own
_USERS_SHOWN = 3


@dataclass(frozen=True)
class Host:
    """One that has answered."""

    name: str
    pool: str
    rack: str | None
    address: str  # by which its partners reach it over TCP
    facts: HardwareFacts
    gids: dict[str, list[Gid]]  # by port
    perftest: Perftest | None
    health_options: HealthOptions
    health: list[Finding]

    @property
    def fabric_ports(self) -> list[Nic]:
        nics = self.facts["nics"]
        if self.facts["gpus"] or self.health_options["fabric_ports"] is not None:
            return [nic for nic in nics if nic["fabric"]]
        # Without a driver, the facts mark no dead port.
        members = find_fabric(nics, gpus=0).members
        return [nic for nic in nics if full_name(nic) in members]


@dataclass
class Survey:
    """Busy hosts are in both, as they still show what a host of their kind looks like."""

    hosts: list[Host] = field(default_factory=list)
    obstacles: dict[str, Finding] = field(default_factory=dict)  # by host, why it takes no part
    doubts: dict[str, Finding] = field(default_factory=dict)  # by host, why it may be busy


def survey(names: list[str], fleet: Fleet, options: RdmaOptions) -> Survey:
    api = fleet.optional_cluster(options)
    holders = GpuHolders(api, [fleet.node_name(name) for name in names]) if api else None
    found = Survey()

    options_of = {name: _health_options(fleet, name) for name in names}
    requests = {}
    for name in names:
        program = options["ib_write_bw"]
        requests[name] = request(survey_host, program=program, options=options_of[name])
    slowest_call = max((each["timeout"] for each in options_of.values()), default=0)
    timeout = options["timeout"] + round(_SURVEY_CALLS * slowest_call)
    replies = {}
    for name, answer in ask(fleet, PROBE_MODULE, requests, timeout=timeout).items():
        if answer.reply is None:
            found.obstacles[name] = answer.findings[0]
        else:
            replies[name] = answer.reply

    for name, health in _health_among_like_hosts(replies, fleet).items():
        host = _host(name, replies[name], health, options_of[name], fleet)
        found.hosts.append(host)
        users = gpu_processes(host.facts)
        if holders:
            users = holders.on(fleet.node_name(name)) + users
            doubt = holders.doubt_about(fleet.node_name(name))
            if doubt:
                found.doubts[name] = doubt
        if users:
            found.obstacles[name] = busy(name, users)
        elif replies[name]["has_driver"] and not host.facts["gpus"]:
            found.obstacles[name] = _broken_driver(host)
    return found


def busy(host: str, users: list[str]) -> Finding:
    message = f"{host} is in use by {some(users, _USERS_SHOWN)}."
    return Finding("rdma_skipped_busy", message, "Check it again when it is idle.", "info", host)


def _health_options(fleet: Fleet, host: str) -> HealthOptions:
    """So that the check sees the ports and the GPUs that the health check does."""
    given = health_options(fleet, host)
    return cast(HealthOptions, fleet.validated("gpu_health_info", {**given, "set_facts": False}))


def _health_among_like_hosts(
    replies: dict[str, HostSurvey], fleet: Fleet
) -> dict[str, HealthResult]:
    """One host cannot always tell a dead port from a spare."""
    health = {name: reply["health"] for name, reply in replies.items()}
    pools = {name: pool_of(fleet, name) for name in replies}
    return {**health, **revised_by_pools(health, pools)}


def _host(
    name: str, reply: HostSurvey, health: HealthResult, options: HealthOptions, fleet: Fleet
) -> Host:
    variables = fleet.host_variables(name, "gpu_rack", "gpu_address")
    return Host(
        name=name,
        pool=pool_of(fleet, name),
        rack=str(variables["gpu_rack"]) if variables["gpu_rack"] else None,
        address=str(variables["gpu_address"] or health["hardware"]["address"]),
        facts=health["hardware"],
        gids=reply["gids"],
        perftest=reply["perftest"],
        health_options=options,
        health=from_dicts(health["findings"]),
    )


def _broken_driver(host: Host) -> Finding:
    message = f"The driver of {host.name} does not say whether its GPUs are in use."
    faults = errors(host.health)
    if faults:
        return Finding(faults[0].code, f"{message} {faults[0].message}", faults[0].fix)
    return Finding("driver_broken", message, "See gpu_health_info.")
