"""The page's map of the fleet: a tile for each node, by pool."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...module_utils._capacity.counts import GpuPod, NodeRow, Total
from .health import IN_ERROR, HostsByHealth
from .results import HostRow, Report
from .terminal import unit_name

_NUMBER_WIDTH = 12  # digits, to which a number in a name is padded for sorting


@dataclass
class Tile:
    name: str
    pool: str | None
    rack: str | None
    model: str | None  # None if the host's GPUs were not read
    units: str  # what the next three count, as `whole GPUs`
    total: int
    free: int
    stranded: int  # among the free ones
    pods: list[GpuPod]
    faults: list[str]  # why it needs attention, in a word or two each
    short_name: str = ""  # what tells it from the others, for a small tile


@dataclass(frozen=True)
class PoolMap:
    name: str | None  # None for the nodes that are in no pool
    tiles: list[Tile]
    totals: list[Total]  # empty if Kubernetes knows no such pool


def pool_maps(report: Report, by_health: HostsByHealth) -> list[PoolMap]:
    """Every Node with GPUs, and every host that is not one, in the order of pool, rack and name."""
    tiles = _tiles(report, set(by_health[IN_ERROR]))
    _mark_closed(tiles, report)
    prefix = _shared_prefix([tile.name for tile in tiles])
    for tile in tiles:
        tile.short_name, _dot, _domain = tile.name.removeprefix(prefix).partition(".")

    tiles.sort(key=lambda tile: (natural_order(tile.rack), natural_order(tile.name)))
    tiles.sort(key=lambda tile: (tile.pool is None, natural_order(tile.pool)))
    tiles_by_pool: dict[str | None, list[Tile]] = {}
    for tile in tiles:
        tiles_by_pool.setdefault(tile.pool, []).append(tile)

    totals = {}
    if report["capacity"]:
        totals = {pool["name"]: pool["totals"] for pool in report["capacity"]["pools"]}
    return [PoolMap(name, own, totals.get(name, [])) for name, own in tiles_by_pool.items()]


def natural_order(name: str | None) -> list[str]:
    """A sort key that puts gpu9 before gpu10."""
    parts = []
    for part in re.split(r"(\d+)", name or ""):
        if part.isdecimal():
            part = part.zfill(_NUMBER_WIDTH)
        parts.append(part)
    return parts


def _tiles(report: Report, in_error: set[str]) -> list[Tile]:
    hosts_by_node = {host["node"]: host for host in report["hosts"]}
    tiles = []
    host_state = "available"
    if report["capacity"]:
        host_state = "not_in_cluster"
        for node in report["capacity"]["nodes"]:
            host = hosts_by_node.pop(node["name"], None)
            tiles.append(_tile_of_node(node, host, in_error))
    for host in hosts_by_node.values():
        tiles.append(_tile_of_host(host, host_state, in_error))
    return tiles


def _mark_closed(tiles: list[Tile], report: Report) -> None:
    """Also without Kubernetes. A Node that is out is cordoned too, which then says no more."""
    closed = report.get("closed", {})
    host_of_node = {host["node"]: host["name"] for host in report["hosts"]}
    for tile in tiles:
        why = closed.get(host_of_node.get(tile.name, tile.name))
        if why:
            others = [fault for fault in tile.faults if fault not in ("cordoned", why["kind"])]
            tile.faults = [why["kind"], *others]


def _tile_of_node(node: NodeRow, host: HostRow | None, in_error: set[str]) -> Tile:
    """`host` is None for a Node that is not in the play."""
    if host:
        model = host["model"]
        faults = _faults(node["state"], host["health"], host["name"] in in_error)
    else:
        model = None
        faults = _faults(node["state"], None, node["name"] in in_error)
    units = [unit_name(resource, unit) for resource, unit in node["units"].items()]
    return Tile(
        name=node["name"],
        pool=node["pool"],
        rack=node["rack"],
        model=model,
        units=" and ".join(units),
        total=sum(node["allocatable"].values()),
        free=sum(node["free"].values()),
        stranded=node["stranded"],
        pods=node["pods"],
        faults=faults,
    )


def _tile_of_host(host: HostRow, state: str, in_error: set[str]) -> Tile:
    return Tile(
        name=host["name"],
        pool=host["pool"],
        rack=host["rack"],
        model=host["model"],
        units="GPUs",
        total=host["gpus"],
        free=host["gpus"] - host["busy_gpus"],
        stranded=0,
        pods=[],
        faults=_faults(state, host["health"], host["name"] in in_error),
    )


def _faults(state: str, health: str | None, is_in_error: bool) -> list[str]:
    faults = []
    if state != "available":
        faults.append(state.replace("_", " "))
    elif is_in_error:
        faults.append("in error")
    if health == "unknown":
        faults.append("health unknown")
    elif health and health != "healthy":
        faults.append(health)
    return faults


def _shared_prefix(names: list[str]) -> str:
    """The longest start of all the names that ends in a dash, as `gpu-prod-`."""
    if not names:
        return ""
    longest = ""
    for dash in re.finditer("-", names[0]):
        prefix = names[0][: dash.end()]
        if all(name.startswith(prefix) for name in names):
            longest = prefix
    return longest
