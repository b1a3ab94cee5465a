"""Where the GPUs are."""

from __future__ import annotations

from collections import defaultdict

from .._common.findings import Json
from .._scheduling.workload import FREE_COUNT
from .snapshot import Node, whole_gpus

_COLUMNS = ("allocatable", "used", "free")


def node_row(node: Node) -> Json:
    allocatable, used, free = whole_gpus(node.allocatable), whole_gpus(node.used()), node.free()
    # A resource of an earlier MIG layout lingers as 0.
    names = [
        name for name in {**allocatable, **used} if allocatable.get(name) or used.get(name)
    ] or list(allocatable)
    row = {
        "name": node.name,
        "pool": node.labels.get("gpu.pool"),
        "rack": node.labels.get("gpu.rack"),
        "state": node.state,
        "allocatable": {name: allocatable.get(name, 0) for name in names},
        "used": {name: used.get(name, 0) for name in names},
        "free": {name: max(free[name] // 1000, 0) for name in names},
        "units": {
            name: node.units.get(name, "mig" if "/mig-" in name else "whole") for name in names
        },
        "free_cpu": max(free.get("cpu", 0), 0) / 1000,
        "free_memory": max(free.get("memory", 0), 0) // 1000,
        "pods": [{"name": pod.title, "gpus": gpus} for pod in node.pods if (gpus := pod.gpus)],
    }
    is_partly_used = node.state == "available" and _whole(row, "used") > 0
    return {**row, "stranded": _whole(row, "free") if is_partly_used else 0}


def sums(rows: list[Json]) -> list[Json]:
    """By resource and unit, as one name can mean whole GPUs on one node and slices on another."""
    found: dict[tuple[str, str], dict[str, int]] = defaultdict(
        lambda: dict.fromkeys((*_COLUMNS, "unavailable"), 0)
    )
    for row in rows:
        for name, unit in row["units"].items():
            if row["state"] == "available":
                for column in _COLUMNS:
                    found[name, unit][column] += row[column][name]
            else:
                found[name, unit]["unavailable"] += row["allocatable"][name]
    return [
        {"resource": name, "unit": unit, **counts} for (name, unit), counts in sorted(found.items())
    ]


def fragmentation(rows: list[Json]) -> Json:
    """The share of the free whole GPUs that lie on partly used nodes, where no whole-node job can have them."""
    available = [row for row in rows if row["state"] == "available"]
    free, stranded = (
        sum(_whole(row, "free") for row in available),
        sum(row["stranded"] for row in available),
    )
    return {
        "ratio": round(stranded / free, 4) if free else 0.0,
        "free_gpus": free,
        "stranded_gpus": stranded,
        "empty_nodes": sum(
            1 for row in available if _whole(row, "free") and not _whole(row, "used")
        ),
    }


def pools(rows: list[Json]) -> list[Json]:
    members = defaultdict(list)
    for row in rows:
        members[row["pool"]].append(row)
    return [
        {"name": name, "nodes": len(own), "totals": sums(own), "fragmentation": fragmentation(own)}
        for name, own in sorted(members.items(), key=lambda pool: (pool[0] is None, pool[0]))
    ]


def unavailable(rows: list[Json]) -> dict[str, list[str]]:
    return {
        state: [row["name"] for row in rows if row["state"] == state]
        for state in ("not_ready", "cordoned", "tainted")
    }


def free_count_labels(rows: list[Json]) -> dict[str, dict[str, str]]:
    return {
        row["name"]: {FREE_COUNT: str(_whole(row, "free") if row["state"] == "available" else 0)}
        for row in rows
    }


def _whole(row: Json, column: str) -> int:
    return sum(number for name, number in row[column].items() if row["units"][name] == "whole")
