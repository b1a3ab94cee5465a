"""The PCI bus, which knows of GPUs that the driver has lost."""

from __future__ import annotations

import re
import struct
from pathlib import Path

from ..sysfs import read

_NVIDIA = "0x10de"
_DISPLAY_CLASSES = ("0x0300", "0x0302")
_BRIDGE_CLASS = "0x0680"  # NVSwitches
_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_EXTENDED_SPACE = 0x100
_ACS = 0x000D
_ACS_REDIRECTS = 0b1100  # peer-to-peer requests and completions go by way of the CPU


def gpus(sysfs: Path) -> list[Path]:
    """Those that the host's driver should have; one passed through to a virtual machine is not among them."""
    return [
        each
        for each in _devices(sysfs, _DISPLAY_CLASSES)
        if (each / "driver").resolve().name != "vfio-pci"
    ]


def has_nvswitch(sysfs: Path) -> bool:
    return bool(_devices(sysfs, (_BRIDGE_CLASS,)))


def switches_with_acs(sysfs: Path) -> list[str] | None:
    """The switch ports above GPUs that redirect peer-to-peer traffic, or None if that may not be read."""
    found = set()
    for gpu in gpus(sysfs):
        bridges = [parent for parent in gpu.resolve().parents if _ADDRESS.fullmatch(parent.name)]
        for bridge in bridges[
            :-1
        ]:  # the last is the root port, where traffic has reached the CPU anyway
            config = (bridge / "config").read_bytes()
            if len(config) < _EXTENDED_SPACE:  # only root gets more than the header
                return None
            if acs_redirects(config):
                found.add(bridge.name)
    return sorted(found)


def acs_redirects(config: bytes) -> bool:
    offset, seen = _EXTENDED_SPACE, set()
    while _EXTENDED_SPACE <= offset <= len(config) - 8 and offset not in seen:
        seen.add(offset)
        header, _capabilities, control = struct.unpack_from("<IHH", config, offset)
        if header & 0xFFFF == _ACS:
            return bool(control & _ACS_REDIRECTS)
        offset = header >> 20 & 0xFFC
    return False


def _devices(sysfs: Path, classes: tuple[str, ...]) -> list[Path]:
    nvidia = [
        each for each in sorted(sysfs.glob("bus/pci/devices/*")) if read(each / "vendor") == _NVIDIA
    ]
    return [each for each in nvidia if (read(each / "class") or "").startswith(classes)]
