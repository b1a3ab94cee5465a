"""Which versions of a dataset something on this node is using."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def in_use(versions: list[Path], proc: Path = Path("/proc")) -> set[Path]:
    """Those that a process has open, mapped, mounted or as its folder, or names in its command or environment."""
    # Only the end of the path, as a container knows the start by another name.
    marks = {os.fsencode(f".gpufleet/versions/{version.name}"): version for version in versions}
    used = set()
    for process in proc.glob("[0-9]*") if versions else []:
        if process.name != str(os.getpid()):
            traces = b"\0".join(_traces(process))
            used |= {version for mark, version in marks.items() if mark in traces}
    return used


def _traces(process: Path) -> Iterator[bytes]:
    for name in ("cmdline", "environ", "maps", "mountinfo"):
        with suppress(OSError):  # gone meanwhile, or another user's
            yield (process / name).read_bytes()
    links = [process / "cwd"]
    with suppress(OSError):
        links += (process / "fd").iterdir()
    for link in links:
        with suppress(OSError):
            yield os.fsencode(os.readlink(link))
