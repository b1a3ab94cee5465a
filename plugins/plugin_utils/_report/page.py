"""The report as one page, without scripts and without anything to fetch."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from pathlib import Path

import jinja2

from ...module_utils._common.findings import Json
from ...module_utils._common.text import count, duration, some
from .terminal import unit_name

_MATRIX_SIDE = 24  # beyond so many hosts, a row stands for a group of them
_ROOMY = 64  # nodes, up to which the map has large tiles
_MOST_CELLS = 16  # a node with more units gets a bar


def render(report: Json) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        some=some, counted=count, duration=duration, unit_name=unit_name, moment=_moment
    )
    templates.filters.update(
        money=lambda amount: f"{amount:,.2f}", number=lambda amount: f"{amount:,}", amounts=_amounts
    )
    tiles = _tiles(report)
    return templates.get_template("page.html.j2").render(
        report,
        finding_groups=_grouped(report["findings"], "severity", "code"),
        pools=_grouped(tiles, "pool"),
        roomy=len(tiles) <= _ROOMY,
        most_cells=_MOST_CELLS,
        matrix=matrix(report["nccl"]) if report["nccl"] else None,
        timeline=timeline,
    )


def matrix(nccl: Json) -> Json:
    """Each cell has the worst of its pairs."""
    hosts = sorted(nccl["hosts"], key=_natural)
    size = -(-len(hosts) // _MATRIX_SIDE) or 1
    groups = [hosts[start : start + size] for start in range(0, len(hosts), size)]
    position = {host: index // size for index, host in enumerate(hosts)}
    cells: dict[tuple[int, int], Json] = {}
    for pair in sorted(
        nccl["pairs"], key=lambda pair: (pair["passed"], pair["busbw_gbs"] or 0), reverse=True
    ):
        row, column = (position[host] for host in pair["hosts"])
        cells[row, column] = cells[column, row] = pair
    names = [group[0] if len(group) == 1 else f"{group[0]} to {group[-1]}" for group in groups]
    return {"names": names, "cells": cells, "size": size}


def timeline(run: Json) -> list[Json]:
    """The run's time as spans of `kept` work, work that was `redone`, and time `down`."""
    spans: list[Json] = []
    for attempt in run["attempts"]:
        trained = (attempt["last_progress"] or 0) - (attempt["first_progress"] or 0)
        before = (attempt["first_progress"] or attempt["started"]) - attempt["started"]
        kept = attempt["useful_seconds"]
        if run["goodput"] is None:
            before, trained, kept = 0, attempt["seconds"], attempt["seconds"]
        parts = (
            ("down", before),
            ("kept", kept),
            ("redone", trained - kept),
            ("down", attempt["seconds"] - before - trained),
        )
        spans += [
            {"kind": kind, "seconds": seconds, "attempt": attempt["number"]}
            for kind, seconds in parts
            if seconds > 0.05
        ]
    return spans


def _tiles(report: Json) -> list[Json]:
    """Every Node with GPUs, and every host that is not one."""
    hosts = {host["node"]: host for host in report["hosts"]}
    tiles = []
    for node in report["capacity"]["nodes"] if report["capacity"] else []:
        host = hosts.pop(node["name"], {})
        total, free = sum(node["allocatable"].values()), sum(node["free"].values())
        units = [{"resource": name, "unit": unit} for name, unit in node["units"].items()]
        counts = {
            "total": total,
            "free": free,
            "used": total - free,
            "what": " and ".join(map(unit_name, units)),
        }
        tiles.append({**node, **counts, "health": host.get("health"), "model": host.get("model")})
    for host in hosts.values():
        counts = {
            "total": host["gpus"],
            "used": host["busy_gpus"],
            "free": host["gpus"] - host["busy_gpus"],
        }
        state = "available" if not report["capacity"] else "not_in_cluster"
        tiles.append({**host, **counts, "state": state, "stranded": 0, "pods": [], "what": "GPUs"})
    shared = _shared_start([tile["name"] for tile in tiles])
    for tile in tiles:
        tile["short_name"] = tile["name"][len(shared) :].partition(".")[
            0
        ]  # a small tile has room for what differs
        faults = [
            each
            for each in (tile["state"], tile["health"])
            if each not in ("available", "healthy", None)
        ]
        tile["faults"] = [
            "health unknown" if each == "unknown" else each.replace("_", " ") for each in faults
        ]
    return sorted(
        tiles,
        key=lambda tile: (
            tile["pool"] is None,
            *(_natural(tile[key]) for key in ("pool", "rack", "name")),
        ),
    )


def _shared_start(names: list[str]) -> str:
    """Such as gpu-prod-, up to a dash."""
    starts = (names[0][: dash.end()] for dash in re.finditer("-", names[0])) if names else ()
    return max(
        (start for start in starts if all(name.startswith(start) for name in names)), default=""
    )


def _grouped(rows: list[Json], *keys: str) -> list[list[Json]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return list(groups.values())


def _natural(name: str | None) -> list[str]:
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", name or "")]


def _amounts(gpus: dict[str, int]) -> str:
    return ", ".join(
        f"{number} {name.removeprefix('nvidia.com/')}" for name, number in gpus.items()
    )


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))
