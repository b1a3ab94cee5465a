"""Reboots this host, once."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import TypedDict

from .._common.findings import FleetError
from .._common.text import last_line

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

_SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/sbin")  # sudo's PATH may lack them
_REFUSED_FIX = "Run as root or with --become, or reboot it by hand and run again."


class Boot(TypedDict):
    boot_id: str  # the kernel draws a new one at each boot


def read_boot() -> Boot:
    return Boot(boot_id=BOOT_ID.read_text().strip())


def reboot_from(boot_id: str) -> Boot:
    """Starts a reboot unless the host has left that boot, so it is safe to repeat."""
    boot = read_boot()
    if boot["boot_id"] != boot_id:
        return boot

    search_path = os.pathsep.join([os.environ.get("PATH", os.defpath), *_SYSTEM_FOLDERS])
    shutdown = shutil.which("shutdown", path=search_path)
    if shutdown is None:
        message = "The host has no `shutdown` to reboot it with."
        raise FleetError("reboot_refused", message, _REFUSED_FIX)
    done = subprocess.run(
        [shutdown, "-r", "now"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        check=False,
    )
    if done.returncode > 0:  # a signal may be the shutdown's own
        said = last_line(done.stdout + done.stderr)
        message = f"`shutdown -r now` exited with {done.returncode}: {said}"
        raise FleetError("reboot_refused", message, _REFUSED_FIX)
    return boot
