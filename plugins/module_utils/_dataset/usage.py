"""Which versions of a dataset something on this node is using."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def in_use(versions: list[Path], proc: Path = Path("/proc")) -> set[Path]:
    """Those that another process has open, mapped, mounted or as its working folder.

    A version that it names in its command or its environment counts too.
    """
    if not versions:
        return set()
    used = set()
    for process in proc.glob("[0-9]*"):
        if process.name == str(os.getpid()):
            continue
        traces = b"\0".join(_traces(process))
        for version in versions:
            # Only the end of the path, as a container knows the start by another name.
            if os.fsencode(f".gpufleet/versions/{version.name}") in traces:
                used.add(version)
    return used


def _traces(process: Path) -> Iterator[bytes]:
    """The texts in which a path that the process uses would show."""
    for name in ("cmdline", "environ", "maps", "mountinfo"):
        with suppress(OSError):  # gone meanwhile, or another user's
            yield (process / name).read_bytes()
    links = [process / "cwd"]
    with suppress(OSError):
        links += (process / "fd").iterdir()
    for link in links:
        with suppress(OSError):
            yield os.fsencode(os.readlink(link))
