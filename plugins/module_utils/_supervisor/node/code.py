"""Keeps a run's code folder on a node at the version that the run was started with."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypedDict

from ..._common import state
from ..._common.findings import FleetError
from .places import code_folder

FORMAT = 1
MOST_BYTES = 50_000_000  # of a shipment


class Shipped(TypedDict):
    sha256: str  # of a file's content, or of a link's target
    mode: int


class Shipment(TypedDict):
    """What was last installed."""

    digest: str  # empty if the folder is at no version
    files: dict[str, Shipped]  # by path within the code folder


class _Packed(NamedTuple):
    member: tarfile.TarInfo
    content: bytes  # for a link, its target


def is_installed(run: str, digest: str) -> bool:
    shipment = _last_shipment(run)
    if shipment["digest"] != digest:
        return False
    return all(os.path.lexists(code_folder(run) / path) for path in shipment["files"])


def install(run: str, digest: str, archive: bytes) -> str | None:
    """Touches only what differs from the last shipment, and destroys nothing that was made here.

    Returns the folder to which it moved such files, if any were in the way.
    """
    folder = code_folder(run)
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _last_shipment(run)["files"]
    contents = _unpacked(archive)

    # If this is cut short, the folder is at no version.
    _record(run, Shipment(digest="", files=earlier))
    for path in earlier.keys() - contents.keys():
        _remove_unless_changed(folder, path, earlier[path])
    aside = folder.with_name(f".{run}.aside") / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    files = {}
    for path, (member, content) in contents.items():
        files[path] = Shipped(sha256=hashlib.sha256(content).hexdigest(), mode=member.mode)
        is_there = os.path.lexists(folder / path)
        if is_there and earlier.get(path) == files[path]:
            continue
        if is_there and _was_changed_here(folder / path, earlier.get(path), files[path]):
            (aside / path).parent.mkdir(parents=True, exist_ok=True)
            os.rename(folder / path, aside / path)
        _write(folder / path, member, content)
    _record(run, Shipment(digest=digest, files=files))
    if aside.exists():
        return str(aside)
    return None


def runs_with_code() -> list[str]:
    records = code_folder("").glob(".*.json")
    return sorted(record.stem.removeprefix(".") for record in records)


def uninstall(run: str) -> None:
    """What the script has written stays here too."""
    for path, shipped in _last_shipment(run)["files"].items():
        _remove_unless_changed(code_folder(run), path, shipped)
    _record_path(run).unlink()
    for folder in (code_folder(run), code_folder("")):
        with suppress(OSError):
            folder.rmdir()


def _unpacked(archive: bytes) -> dict[str, _Packed]:
    contents = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            content = member.linkname.encode()
            if member.isfile():
                file = tar.extractfile(member)
                assert file
                content = file.read()
            contents[member.name] = _Packed(member, content)
    return contents


def _was_changed_here(path: Path, earlier: Shipped | None, new: Shipped) -> bool:
    """Whether it has content that no shipment brought."""
    shipped = {new["sha256"]}
    if earlier:
        shipped.add(earlier["sha256"])
    return _sha256_of(path) not in shipped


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
    *parents, _the_folder_itself = Path(path).parents
    for parent in parents:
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
    """A record that is lost or damaged only costs a new shipment."""
    with suppress(FleetError):
        stored = state.load(_record_path(run), FORMAT, Shipment)
        if stored:
            return stored
    return Shipment(digest="", files={})


def _record(run: str, shipment: Shipment) -> None:
    state.save(_record_path(run), FORMAT, shipment)
