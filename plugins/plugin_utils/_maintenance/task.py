"""The task node_maintenance: its options in, and a result for each host out."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils._common.findings import Finding, FleetError
from .._common.fleet import Fleet
from .maintenance import Maintenance
from .options import MaintenanceOptions
from .results import MaintenanceResult

_LONGEST_REASON = 500  # characters; it goes into an annotation, an Event and many messages


def maintain(
    options: MaintenanceOptions, fleet: Fleet, say: Callable[[str], None], *, check_mode: bool
) -> dict[str, MaintenanceResult]:
    _validate(options)
    reason = (options["reason"] or "").strip() or None
    hosts = fleet.taking_part(None)
    api = fleet.optional_cluster(options)
    maintenance = Maintenance(fleet, api, say, check_mode=check_mode)
    if options["state"] == "out":
        outcomes = maintenance.take_out(
            dict.fromkeys(hosts, reason),
            force=options["force"],
            wait_for_save=options["wait_for_save"],
            timeout=options["timeout"],
        )
    else:
        outcomes = maintenance.put_back(hosts, reason)

    results = {}
    for host, outcome in outcomes.items():
        if api is None and fleet.has_kubernetes():
            outcome.add(_no_cluster())
        results[host] = outcome.as_result(check_mode=check_mode)
    return results


def _validate(options: MaintenanceOptions) -> None:
    if options["timeout"] < 1:
        message = f"timeout is {options['timeout']}, and must be at least 1."
        raise FleetError("bad_option", message, "Give the seconds that the task may wait.")
    length = len(options["reason"] or "")
    if length > _LONGEST_REASON:
        message = f"reason has {length} characters, and may have {_LONGEST_REASON}."
        raise FleetError("bad_option", message, "Shorten it, or name a ticket.")


def _no_cluster() -> Finding:
    message = "No cluster is at hand, so cordons and pods were left as they are."
    fix = "Set gpufleet_kubeconfig, or gpufleet_kubernetes: false if the hosts are in no cluster."
    return Finding("not_checked", message, fix, "warning")
