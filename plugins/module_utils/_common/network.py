"""Which machine this is, and how others reach it."""

from __future__ import annotations

import socket
from pathlib import Path

SPARE_PORTS = range(20000, 29400)  # below torchrun's own and the kernel's ephemeral ones


def own_address() -> str:
    """The source address of the default route. Connecting a UDP socket sends nothing."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect(("192.0.2.1", 9))
            return str(probe.getsockname()[0])
    except OSError:
        return socket.getfqdn()


def machine_id() -> str | None:
    try:
        return Path("/etc/machine-id").read_text().strip() or None
    except OSError:
        return None
