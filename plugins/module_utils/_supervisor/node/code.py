"""Keeps a run's code folder on a node at the version that the run was started with."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from ..._common import state
from ..._common.findings import FleetError
from .places import code_folder

FORMAT = 1
MOST_BYTES = 50_000_000  # of a shipment


class Shipped(TypedDict):
    sha256: str  # of a file's content, or of a link's target
    mode: int


class Shipment(TypedDict):
    digest: str
    files: dict[str, Shipped]


def is_installed(run: str, digest: str) -> bool:
    shipment = _last_shipment(run)
    if shipment["digest"] != digest:
        return False
    return all(os.path.lexists(code_folder(run) / path) for path in shipment["files"])


def install(run: str, digest: str, archive: bytes) -> str | None:
    """Touches only what differs from the last shipment, and destroys nothing that the script wrote.

    Returns the folder to which it moved such files, if any were in the way.
    """
    folder = code_folder(run)
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _last_shipment(run)["files"]
    contents = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as packed:
        for member in packed:
            file = packed.extractfile(member) if member.isfile() else None
            contents[member.name] = (member, file.read() if file else member.linkname.encode())

    _record(
        run, Shipment(digest="", files=earlier)
    )  # if this is cut short, the folder is at no version
    for path in earlier.keys() - contents.keys():
        _remove_unless_changed(folder, path, earlier[path])
    aside = folder.with_name(f".{run}.aside") / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    files = {}
    for path, (member, content) in contents.items():
        files[path] = Shipped(sha256=hashlib.sha256(content).hexdigest(), mode=member.mode)
        is_there = os.path.lexists(folder / path)
        if is_there and earlier.get(path) == files[path]:
            continue
        ours = [each["sha256"] for each in (earlier.get(path), files[path]) if each]
        if is_there and _sha256_of(folder / path) not in ours:
            (aside / path).parent.mkdir(parents=True, exist_ok=True)
            os.rename(folder / path, aside / path)
        _write(folder / path, member, content)
    _record(run, Shipment(digest=digest, files=files))
    return str(aside) if aside.exists() else None


def runs_with_code() -> list[str]:
    return sorted(record.name[1 : -len(".json")] for record in code_folder("").glob(".*.json"))


def uninstall(run: str) -> None:
    """What the script has written stays here too."""
    for path, shipped in _last_shipment(run)["files"].items():
        _remove_unless_changed(code_folder(run), path, shipped)
    _record_path(run).unlink()
    for folder in (code_folder(run), code_folder("")):
        with suppress(OSError):
            folder.rmdir()


def _write(path: Path, member: tarfile.TarInfo, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _forget_bytecode(path)
    if member.issym():
        path.unlink(missing_ok=True)
        path.symlink_to(member.linkname)
    else:
        state.write_atomically(path, content, member.mode, durable=False)


def _sha256_of(path: Path) -> str | None:
    """None for a folder, for what is gone, and for what is too large to have been shipped."""
    if path.is_symlink():
        return hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        return None
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _remove_unless_changed(folder: Path, path: str, shipped: Shipped) -> None:
    if _sha256_of(folder / path) == shipped["sha256"]:
        (folder / path).unlink()
    _forget_bytecode(folder / path)
    for parent in list(Path(path).parents)[:-1]:
        with suppress(OSError):  # something else is in it
            (folder / parent).rmdir()


def _forget_bytecode(source: Path) -> None:
    """Python would take an edit of the same length within the same second for none."""
    cache = source.parent / "__pycache__"
    if source.suffix == ".py" and cache.is_dir():
        for compiled in cache.iterdir():
            if compiled.name.startswith(f"{source.stem}."):
                compiled.unlink()
        with suppress(OSError):
            cache.rmdir()


def _record_path(run: str) -> Path:
    return code_folder(run).with_name(f".{run}.json")


def _last_shipment(run: str) -> Shipment:
    with suppress(FleetError):
        if stored := state.load(_record_path(run), FORMAT, dict):
            return Shipment(digest=stored["digest"], files=stored["files"])
    return Shipment(digest="", files={})


def _record(run: str, shipment: Shipment) -> None:
    state.save(_record_path(run), FORMAT, dict(shipment))
