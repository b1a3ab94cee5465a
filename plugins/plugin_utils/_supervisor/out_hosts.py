"""The orchestrator's list of hosts that are out, from the controller.

Each function raises FleetError if the orchestrator cannot be asked.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ...module_utils._common.module import request
from ...module_utils._supervisor import out_list
from ...module_utils._supervisor.out_list import OutRecord
from .._common.fleet import Fleet
from .._common.orchestrator import reply_to


def out_hosts(fleet: Fleet, hosts: Iterable[str]) -> dict[str, OutRecord]:
    """Those of `hosts` that are out."""
    records = reply_to(fleet, request(out_list.list_out))["hosts"]
    out = {}
    for host in hosts:
        identity = fleet.identity(host)
        if identity in records:
            out[host] = records[identity]
    return out


def mark_out(fleet: Fleet, reasons: Mapping[str, str]) -> bool:
    """From now on no run is launched on these hosts. Returns whether the list has changed."""
    names = {fleet.identity(host): host for host in reasons}
    by_identity = {identity: reasons[host] for identity, host in names.items()}
    return reply_to(fleet, request(out_list.mark_out, names=names, reasons=by_identity))["changed"]


def mark_in(fleet: Fleet, hosts: Iterable[str]) -> bool:
    """They can serve as spares again. Returns whether the list has changed."""
    identities = [fleet.identity(host) for host in hosts]
    return reply_to(fleet, request(out_list.mark_in, identities=identities))["changed"]
