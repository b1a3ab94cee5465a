"""Which hosts are open to work and have none, so that a check on them disturbs nobody."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...module_utils._common.text import some
from ...module_utils._gpu.hardware import HardwareFacts
from ...module_utils._gpu.health.protocol import Health
from ...module_utils._gpu.smi_output import gpu_processes
from ...module_utils._kube.api import Api
from ...module_utils._kube.busy import GpuHolders
from ...module_utils._kube.cordon import out_phrase, why_closed
from ...module_utils._kube.nodes import is_ready
from .._common.fleet import Fleet, findings_of
from .._gpu.host_health import check_health, pool_of
from .._nccl.survey import nodes_named, why_no_gpus
from .._supervisor.moves import hosts_of_runs
from .._supervisor.out_hosts import out_hosts

_HEALTH_SECONDS = 300
_USERS_SHOWN = 3


@dataclass(frozen=True)
class IdleHost:
    health: Health
    facts: HardwareFacts
    spare_of: list[str]  # the runs that may call on it at any moment


@dataclass
class Idleness:
    """Each host is in one of the two."""

    idle: dict[str, IdleHost] = field(default_factory=dict)
    why_not: dict[str, str] = field(default_factory=dict)  # each completes "node3 is …"


def idle_hosts(fleet: Fleet, api: Api | None, hosts: list[str]) -> Idleness:
    """A host that may be busy is not idle. Raises FleetError if the runs cannot be asked for."""
    found = Idleness()
    if not hosts:
        return found
    if api:
        found.why_not.update(_taken_in_cluster(fleet, api, hosts))
    runs = hosts_of_runs(fleet, hosts)
    out = out_hosts(fleet, hosts)
    for host in hosts:
        if host in out:
            found.why_not[host] = out_phrase(out[host]["reason"])
        elif host in runs.training:
            found.why_not[host] = f"in use by the run {some(runs.training[host])}"

    remaining = [host for host in hosts if host not in found.why_not]
    for host, result in check_health(fleet, remaining, _HEALTH_SECONDS).items():
        facts: HardwareFacts | None = result.get("hardware")
        if not facts or not facts["gpus"]:
            reason = why_no_gpus(host, findings_of(host, result))
            found.why_not[host] = f"not known to be idle ({reason.message.rstrip('.')})"
        elif gpu_processes(facts):
            found.why_not[host] = f"in use by {some(gpu_processes(facts), _USERS_SHOWN)}"
        else:
            found.idle[host] = IdleHost(result["health"], facts, runs.spare.get(host, []))
    return found


def pools_of(fleet: Fleet, hosts: list[str]) -> dict[str, str]:
    """Of every GPU host, whatever --limit says, and of `hosts`."""
    everyone = dict.fromkeys([*fleet.group("gpu_nodes"), *fleet.group("gpu_spares"), *hosts])
    return {host: pool_of(fleet, host) for host in everyone}


def _taken_in_cluster(fleet: Fleet, api: Api, hosts: list[str]) -> dict[str, str]:
    names = [fleet.node_name(host) for host in hosts]
    nodes = nodes_named(api, names)
    holders = GpuHolders(api, names)
    why_not = {}
    for host in hosts:
        name = fleet.node_name(host)
        if name not in nodes:
            why_not[host] = f"without a Node named {name}"
            continue
        closure = why_closed(nodes[name])
        if closure:
            why_not[host] = closure.phrase
        elif not is_ready(nodes[name]):
            why_not[host] = "not Ready"
        elif holders.on(name):
            why_not[host] = f"in use by {some(holders.on(name), _USERS_SHOWN)}"
        elif holders.doubt_about(name):
            why_not[host] = "perhaps in use by a pod whose claims may not be read"
    return why_not
