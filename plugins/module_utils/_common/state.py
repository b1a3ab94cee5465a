"""Stored state: versioned JSON, written whole or not at all, and the locks that guard it."""

from __future__ import annotations

import dataclasses
import fcntl
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from .findings import FleetError
from .shapes import Shape, checked, checked_dataclass


class _Versioned(TypedDict):
    format: int


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "gpufleet"


def write_atomically(
    path: Path, content: bytes | memoryview, mode: int = 0o600, *, durable: bool = True
) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            if durable:
                os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
    if durable:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make a rename in this folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def save(
    path: Path,
    version: int,
    state: Mapping[str, object],
    mode: int = 0o600,
    *,
    durable: bool = True,
) -> None:
    content = json.dumps({"format": version, **state})
    write_atomically(path, content.encode(), mode, durable=durable)


def load(path: Path, version: int, shape: type[Shape]) -> Shape | None:
    """What `save` wrote, as a TypedDict or a dataclass; None if there is no such file.

    Raises FleetError if the file is damaged, lacks that shape, or has a format above `version`.
    """
    try:
        stored = json.loads(path.read_bytes())
        if checked(stored, _Versioned)["format"] > version:
            message = f"A later release of gpufleet.ops wrote {path}."
            raise FleetError("state_too_new", message, "Upgrade the collection.")
        del stored["format"]
        if dataclasses.is_dataclass(shape):
            return checked_dataclass(stored, shape)
        return checked(stored, shape)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        fix = "Restore it from a backup, or move it away."
        raise FleetError("state_unreadable", f"{path} is damaged ({error}).", fix) from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold an exclusive lock, which ends with the process."""
    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_locked(path: Path) -> bool:
    try:
        with open(path) as file:
            # Shared, so that two who only ask do not see each other.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
