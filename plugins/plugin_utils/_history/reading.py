"""Reads the nodes' history from the orchestrator, and removes it. No host is contacted."""

from __future__ import annotations

from collections.abc import Iterable

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.module import request
from ...module_utils._history import store
from ...module_utils._history.protocol import Histories, NodeHistory, RepeatRule
from .._common.fleet import Answer, Fleet
from .calls import ask_store, inventory_rule


def histories(fleet: Fleet, hosts: Iterable[str]) -> dict[str, NodeHistory]:
    """One for each host, empty if nothing is known. Raises FleetError if any cannot be read."""
    wanted = list(hosts)
    found = read_histories(fleet, wanted)
    for finding in found["findings"]:
        if finding.host in wanted and finding.host not in found["histories"]:
            raise _not_read([finding])
    return found["histories"]


def read_histories(
    fleet: Fleet, hosts: Iterable[str], latest: int | None = None, rule: RepeatRule | None = None
) -> Histories:
    """With the `latest` events of each host, or all, and a warning for each unreadable file.

    A host is left out if a later release wrote its file. Raises FleetError if there is no answer.
    """
    identities = {host: fleet.identity(host) for host in hosts}
    rule = rule or inventory_rule(fleet)
    call = request(store.read_all, identities=identities, rule=rule, latest=latest)
    answer = ask_store(fleet, call)
    if answer.reply is None:
        raise _not_read(answer.findings)
    return Histories(histories=answer.reply["histories"], findings=answer.reply["findings"])


def forget(fleet: Fleet, hosts: Iterable[str], *, check_mode: bool) -> Answer[store.Forgotten]:
    """Removes the history of these hosts. Their Kubernetes Events expire by themselves."""
    identities = {host: fleet.identity(host) for host in hosts}
    return ask_store(fleet, request(store.forget, identities=identities, check_mode=check_mode))


def _not_read(reasons: list[Finding]) -> FleetError:
    message = f"The nodes' history cannot be read: {reasons[0].message}"
    return FleetError("history_not_read", message, reasons[0].fix)
