"""The report in a screenful."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._capacity.capacity import Capacity
from ...module_utils._capacity.snapshot import Unit
from ...module_utils._common.findings import from_dicts
from ...module_utils._common.text import count, duration, some, table
from ...module_utils._supervisor.status import in_words
from .._burn.results import LastVerdict
from .._gpu.fleet_health import finding_lines
from .health import health_in, health_line
from .results import FleetCost, HostRow, Report, RunRow

_UNIT_NAMES: dict[Unit, str] = {
    "whole": "whole GPUs",
    "mig": "MIG slices",
    "time_sliced": "time-sliced shares",
}


def lines(report: Report) -> list[str]:
    """The findings, and then a table with a few rows for each part of the report."""
    rows = [("Health", health_line(health_in(report)))]
    if report["capacity"]:
        for line in _capacity_lines(report["capacity"]):
            rows.append(("GPUs", line))
        for line in _fit_lines(report["capacity"]):
            rows.append(("Fit", line))
    else:
        rows.append(("GPUs", _gpus_of_hosts(report["hosts"])))
    if report.get("burn"):
        rows.append(("Burn", burn_line(report)))
    if report["nccl"]:
        rows.append(("NCCL", f"{report['nccl']['overall']}, at {report['nccl']['started']}"))
    for run in report["runs"]:
        rows.append(("Runs", _run_line(run)))
    for line in _cost_lines(report["cost"]):
        rows.append(("Cost", line))
    return [*finding_lines(from_dicts(report["findings"])), *table(rows)]


def unit_name(resource: str, unit: Unit) -> str:
    """As `whole GPUs` or `1g.10gb MIG slices`."""
    _vendor, _separator, profile = resource.partition("/mig-")
    return f"{profile} {_UNIT_NAMES[unit]}".strip()


def burn_line(report: Report) -> str:
    """As `14 passed, 1 failed (gpu7), 1 not checked (gpu9); the oldest at ...`."""
    burns = report["burn"]
    hosts: dict[str, list[str]] = {
        "passed": [],
        "passed on CPUs": [],
        "failed": [],
        "not checked": [],
    }
    for host in report["hosts"]:
        hosts[_burn_state(burns.get(host["name"]))].append(host["name"])
    parts = []
    for state, names in hosts.items():
        if names and state.startswith("passed"):
            parts.append(f"{len(names)} {state}")
        elif names:
            parts.append(f"{len(names)} {state} ({some(names, 4)})")
    oldest = min(burn["time"] for burn in burns.values())
    return f"{', '.join(parts)}; the oldest at {oldest}"


def _burn_state(burn: LastVerdict | None) -> str:
    if burn is None:
        return "not checked"
    if burn["verdict"] == "fail":
        return "failed"
    return "passed" if burn["device"] == "cuda" else "passed on CPUs"


def _gpus_of_hosts(hosts: list[HostRow]) -> str:
    gpus = sum(host["gpus"] for host in hosts)
    busy = sum(host["busy_gpus"] for host in hosts)
    return f"{gpus} on {count(len(hosts), 'host')}, {busy} with a process; Kubernetes was not read"


def _capacity_lines(capacity: Capacity) -> Iterator[str]:
    for pool in capacity["pools"]:
        name = pool["name"] or "no pool"
        for total in pool["totals"]:
            units = unit_name(total["resource"], total["unit"])
            line = f"{name} has {total['free']} of {total['allocatable']} {units} free"
            if total["unavailable"]:
                line += f", and {total['unavailable']} unavailable"
            yield line
    fragmentation = capacity["fragmentation"]
    empty_nodes = count(fragmentation["empty_nodes"], "empty node")
    yield f"fragmentation {fragmentation['ratio']:.0%}, {empty_nodes}"


def _fit_lines(capacity: Capacity) -> Iterator[str]:
    for fit in capacity["fit"]:
        yield fit["summary"]
        moves = [f"{move['pod']} from {move['from']} to {move['to']}" for move in fit["moves"]]
        if moves:
            yield f"move {some(moves)}"
        yield from fit["caveats"]


def _run_line(run: RunRow) -> str:
    line = in_words(run["name"], run["status"])
    if run["goodput"] is not None:
        line += f", goodput {run['goodput']:.0%}"
    line += f", {count(run['failures'], 'failure')}, {run['lost_gpu_hours']:,.2f} GPU-hours lost"
    if run["checkpoint_every_seconds"]:
        line += f"; save every {duration(run['checkpoint_every_seconds'])}"
    return line


def _cost_lines(cost: FleetCost | None) -> Iterator[str]:
    if not cost:
        yield "unknown, as no GPU reported its power; set num_gpus and gpu_tdp_watts in cost"
        return
    gpus = f"{cost['num_gpus']} GPUs at {cost['watts_per_gpu']:g} W"
    line = f"{cost['total_monthly']:,.2f} {cost['currency']} a month for {gpus}"
    if cost["not_counted"]:
        line += f", without {some(cost['not_counted'], 3)}"
    yield line

    if cost["stranded_monthly"]:
        yield f"{cost['stranded_monthly']:,.2f} {cost['currency']} a month for stranded GPUs"
    months = cost["comparison"]["break_even_months"]
    if months == "never":
        yield "liquid cooling never breaks even"
    else:
        yield f"liquid cooling breaks even after {months:g} months"
