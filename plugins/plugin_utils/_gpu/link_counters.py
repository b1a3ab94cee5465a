"""Tells hosts which rises of their link counters our own maintenance explains."""

from __future__ import annotations

from ...module_utils._common.findings import Finding, errors
from ...module_utils._common.module import request
from ...module_utils._gpu.health.link_memory import mark_maintenance
from .._common.fleet import Fleet, ask

_MODULE = "gpufleet.ops._link_counters"
_PATIENCE = 60  # seconds; each counter is a request to an adapter's firmware


def begin_maintenance(fleet: Fleet, hosts: list[str]) -> list[Finding]:
    """Rises from now on are ours. It may be repeated, gives only warnings, and never raises."""
    fix = "None. The end of the maintenance explains every rise until then."
    return _mark(fleet, hosts, fix, is_under_way=True)


def end_maintenance(fleet: Fleet, hosts: list[str]) -> list[Finding]:
    """All rises so far are explained, and later ones count. Otherwise as `begin_maintenance`."""
    fix = "Take it out and in again when that is mended. Until then its links may be misjudged."
    return _mark(fleet, hosts, fix, is_under_way=False)


def _mark(fleet: Fleet, hosts: list[str], fix: str, *, is_under_way: bool) -> list[Finding]:
    requests = {}
    for host in hosts:
        sysfs_root = _sysfs_root(fleet, host)
        requests[host] = request(mark_maintenance, sysfs_root=sysfs_root, is_under_way=is_under_way)

    # The SSH user and root each have their own state folder.
    answers = ask(fleet, _MODULE, requests, timeout=_PATIENCE, as_task=False)
    problems = {}
    with_become = {}
    for host, answer in answers.items():
        problems[host] = errors(answer.findings)
        is_unreachable = any(problem.code == "unreachable" for problem in problems[host])
        is_root = answer.reply is not None and answer.reply["is_root"]
        if not is_unreachable and not is_root:
            with_become[host] = requests[host]
    for host, answer in ask(fleet, _MODULE, with_become, timeout=_PATIENCE).items():
        problems[host] += errors(answer.findings)

    warnings = []
    for host, found in problems.items():
        if found:
            message = f"The link counters of {host} were not noted. {found[0].message}"
            warnings.append(Finding("not_checked", message, fix, "warning", host))
    return warnings


def _sysfs_root(fleet: Fleet, host: str) -> str:
    options = fleet.host_variables(host, "gpufleet_health")["gpufleet_health"]
    if isinstance(options, dict) and options.get("sysfs_root"):
        return str(options["sysfs_root"])
    return "/sys"
