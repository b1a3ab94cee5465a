"""Reads `nvidia-smi -L`, which alone names the profiles of MIG slices."""

from __future__ import annotations

import re
from typing import TypedDict

_GPU = re.compile(r"GPU \d+: (?P<name>.*) \(UUID: (?P<uuid>[^)]+)\)")
_SLICE = re.compile(r"\s+MIG (?P<profile>\S+)\s+Device\s+(?P<index>\d+): \(UUID: (?P<uuid>[^)]+)\)")


class ListedSlice(TypedDict):
    index: int  # within its GPU
    profile: str
    uuid: str


class ListedGpu(TypedDict):
    name: str
    uuid: str
    mig_devices: list[ListedSlice]


def parse_listing(listing: str) -> list[ListedGpu]:
    """The GPUs in the order listed. Lines of any other form are passed over."""
    gpus: list[ListedGpu] = []
    for line in listing.splitlines():
        gpu = _GPU.match(line)
        device = _SLICE.match(line)
        if gpu:
            gpus.append(ListedGpu(name=gpu["name"], uuid=gpu["uuid"], mig_devices=[]))
        elif device and gpus:
            index = int(device["index"])
            listed = ListedSlice(index=index, profile=device["profile"], uuid=device["uuid"])
            gpus[-1]["mig_devices"].append(listed)
    return gpus
