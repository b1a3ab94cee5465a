"""Reads `nvidia-smi topo -m` and `nvidia-smi nvlink --status`."""

from __future__ import annotations

import re
from typing import TypedDict

DISTANCES = ("PIX", "PXB", "PHB", "NODE", "SYS")  # nearest first

_ANSI = re.compile(r"\x1b\[[0-9;]*m")
_CELL = re.compile(r"X|NV\d+|PIX|PXB|PHB|NODE|SYS|SOC|C2C")
_GPU_ROW = re.compile(r"GPU\d+")
_LEGEND_ENTRY = re.compile(r"(?m)^\s*(NIC\d+): (\S+)")
_LINKS_OF_A_GPU = re.compile(r"(?ms)^GPU (\d+):(.*?)(?=^GPU \d+:|\Z)")
_ACTIVE_LINK = re.compile(r"Link \d+: [\d.]+ GB/s")


class Nearness(TypedDict):
    """Where an adapter is."""

    gpu_distance: str  # to the nearest GPU, one of DISTANCES
    nearest_gpus: list[int]  # the indexes of the GPUs at that distance


class Topology(TypedDict):
    gpus: int  # how many there are
    nics: dict[str, Nearness]  # by the adapter's name, as mlx5_0


class Nvlinks(TypedDict):
    """One GPU's links."""

    active: int  # how many are
    inactive: bool  # whether any is


def parse_topology(text: str) -> Topology:
    """Text that holds no matrix gives no GPUs and no adapters."""
    text = _ANSI.sub("", text)
    rows = _matrix_rows(text)
    gpus = sum(1 for name in rows if _GPU_ROW.fullmatch(name))
    # Older drivers have no legend, and put the adapters' names in the matrix.
    legend = dict(_LEGEND_ENTRY.findall(text))

    # The GPUs come first, in the rows as in the columns.
    nics = {}
    for name in list(rows)[gpus:]:
        nearness = _nearness(rows[name][:gpus])
        if nearness:
            nics[legend.get(name, name)] = nearness
    return Topology(gpus=gpus, nics=nics)


def parse_nvlinks(text: str) -> dict[int, Nvlinks]:
    """By the GPU's index. One that lists no link is left out."""
    links = {}
    for index, block in _LINKS_OF_A_GPU.findall(text):
        active = len(_ACTIVE_LINK.findall(block))
        inactive = "inactive" in block.lower()
        if active or inactive:
            links[int(index)] = Nvlinks(active=active, inactive=inactive)
    return links


def _matrix_rows(text: str) -> dict[str, list[str]]:
    """Each device's cells. A row is known by the X where it meets its own column."""
    rows = {}
    for line in text.splitlines():
        words = line.split()
        cells = words[1:]
        if "X" in cells and _CELL.fullmatch(cells[0]):
            rows[words[0]] = cells
    return rows


def _nearness(distance_to_each_gpu: list[str]) -> Nearness | None:
    for distance in DISTANCES:
        nearest = [index for index, cell in enumerate(distance_to_each_gpu) if cell == distance]
        if nearest:
            return Nearness(gpu_distance=distance, nearest_gpus=nearest)
    return None
