"""The report in a screenful."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._common.findings import Finding, Json
from ...module_utils._common.text import count, duration, some, table
from .._gpu.fleet_health import finding_lines

_UNITS = {"whole": "whole GPUs", "mig": "MIG slices", "time_sliced": "time-sliced shares"}


def lines(report: Json) -> list[str]:
    sections = {
        "GPUs": _gpus(report),
        "Fit": _fit(report),
        "NCCL": ["{overall}, at {started}".format(**report["nccl"])] if report["nccl"] else [],
        "Runs": (_run(run) for run in report["runs"]),
        "Cost": _cost(report["cost"]),
    }
    rows = [(title, line) for title, found in sections.items() for line in found]
    return [*finding_lines([Finding(**each) for each in report["findings"]]), *table(rows)]


def unit_name(total: Json) -> str:
    profile = total["resource"].partition("/mig-")[2]
    return f"{profile} {_UNITS[total['unit']]}".strip()


def _gpus(report: Json) -> Iterator[str]:
    if not (capacity := report["capacity"]):
        gpus, busy = (sum(host[name] for host in report["hosts"]) for name in ("gpus", "busy_gpus"))
        yield f"{gpus} on {count(len(report['hosts']), 'host')}, {busy} with a process; Kubernetes was not read"
        return
    for pool in capacity["pools"]:
        for total in pool["totals"]:
            apart = f", and {total['unavailable']} unavailable" if total["unavailable"] else ""
            free = f"{total['free']} of {total['allocatable']} {unit_name(total)} free"
            yield f"{pool['name'] or 'no pool'} has {free}{apart}"
    figures = capacity["fragmentation"]
    yield f"fragmentation {figures['ratio']:.0%}, {count(figures['empty_nodes'], 'empty node')}"


def _fit(report: Json) -> Iterator[str]:
    for answer in report["capacity"]["fit"] if report["capacity"] else []:
        yield answer["summary"]
        if answer["moves"]:
            yield "move " + some(
                "{pod} from {from} to {to}".format(**move) for move in answer["moves"]
            )
        yield from answer["caveats"]


def _run(run: Json) -> str:
    goodput = "" if run["goodput"] is None else f", goodput {run['goodput']:.0%}"
    advice = (
        f"; save every {duration(run['checkpoint_every_seconds'])}"
        if run["checkpoint_every_seconds"]
        else ""
    )
    lost = f"{count(run['failures'], 'failure')}, {run['lost_gpu_hours']:,.2f} GPU-hours lost"
    return f"{run['name']} is {run['status']}{goodput}, {lost}{advice}"


def _cost(cost: Json | None) -> Iterator[str]:
    if not cost:
        yield "unknown, as no GPU reported its power; set num_gpus and gpu_tdp_watts in cost"
        return
    left_out = f", without {some(cost['not_counted'], 3)}" if cost["not_counted"] else ""
    yield (
        "{total_monthly:,.2f} {currency} a month for {num_gpus} GPUs at {watts_per_gpu:g} W".format(
            **cost
        )
        + left_out
    )
    if cost["stranded_monthly"]:
        yield "{stranded_monthly:,.2f} {currency} a month for stranded GPUs".format(**cost)
    months = cost["comparison"]["break_even_months"]
    yield "liquid cooling " + (
        "never breaks even" if months == "never" else f"breaks even after {months:g} months"
    )
