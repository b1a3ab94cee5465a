"""Reads `nvidia-smi topo -m` and `nvidia-smi nvlink --status`."""

from __future__ import annotations

import re

from .._common.findings import Json

DISTANCES = ("PIX", "PXB", "PHB", "NODE", "SYS")  # nearest first

_ANSI = re.compile(r"\x1b\[[0-9;]*m")
_CELL = re.compile(r"X|NV\d+|PIX|PXB|PHB|NODE|SYS|SOC|C2C")


def parse_topology(text: str) -> Json:
    """`gpus` is their number; `nics` gives each adapter its `gpu_distance` and `nearest_gpus`."""
    text = _ANSI.sub("", text)
    names = dict(
        re.findall(r"(?m)^\s*(NIC\d+): (\S+)", text)
    )  # older drivers put the names in the matrix
    rows = {
        words[0]: words[1:]
        for words in map(str.split, text.splitlines())
        if words[1:] and "X" in words[1:]
    }
    rows = {name: cells for name, cells in rows.items() if _CELL.fullmatch(cells[0])}
    gpus = sum(bool(re.fullmatch(r"GPU\d+", name)) for name in rows)
    nics = {}
    for name, cells in list(rows.items())[gpus:]:
        if nearest := next((distance for distance in DISTANCES if distance in cells[:gpus]), None):
            beside = [index for index, cell in enumerate(cells[:gpus]) if cell == nearest]
            nics[names.get(name, name)] = {"gpu_distance": nearest, "nearest_gpus": beside}
    return {"gpus": gpus, "nics": nics}


def parse_nvlinks(text: str) -> dict[int, Json]:
    """For each GPU that has NVLink, by index: how many links are `active`, and whether any is `inactive`."""
    links = {}
    for index, block in re.findall(r"(?ms)^GPU (\d+):(.*?)(?=^GPU \d+:|\Z)", text):
        active = len(re.findall(r"Link \d+: [\d.]+ GB/s", block))
        inactive = "inactive" in block.lower()
        if active or inactive:
            links[int(index)] = {"active": active, "inactive": inactive}
    return links
