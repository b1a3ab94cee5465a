"""Removes the bytecode that the module _call, agents and supervisors keep."""

from __future__ import annotations

import shutil
from contextlib import suppress

from .._gpu.health import link_memory
from .._supervisor.bytecode import FOLDER


def remove() -> None:
    """It is a cache, so this is no more a change than filling it was."""
    for links in link_memory.state_folders():
        for name in ("bytecode", FOLDER):
            shutil.rmtree(links.with_name(name), ignore_errors=True)
        with suppress(OSError):
            links.parent.rmdir()  # if it is empty
