"""Removes the bytecode that the module _call keeps."""

from __future__ import annotations

import shutil
from contextlib import suppress

from .._gpu.health import link_memory


def remove() -> None:
    """It is a cache, so this is no more a change than filling it was."""
    for links in link_memory.state_folders():
        with suppress(OSError):
            shutil.rmtree(links.with_name("bytecode"))
            links.parent.rmdir()  # if it is empty
