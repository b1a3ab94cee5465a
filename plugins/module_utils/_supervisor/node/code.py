"""Keeps a run's code folder on a node at the version that the run was started with."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from ..._common import state
from ..._common.findings import FleetError
from .places import code_folder

FORMAT = 1


class Shipment(TypedDict):
    digest: str
    files: dict[str, str]  # the SHA-256 of each, as it was shipped


def is_installed(run: str, digest: str) -> bool:
    shipment = _last_shipment(run)
    if shipment["digest"] != digest:
        return False
    return all(os.path.lexists(code_folder(run) / path) for path in shipment["files"])


def install(run: str, digest: str, archive: bytes) -> None:
    """Touches only what differs from the last shipment. What the script has written stays."""
    folder = code_folder(run)
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _last_shipment(run)["files"]
    contents = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as packed:
        for member in packed:
            file = packed.extractfile(member) if member.isfile() else None
            contents[member.name] = (member, file.read() if file else member.linkname.encode())

    # If this is cut short, the folder is at no version, and its files are still known as ours.
    _record(run, Shipment(digest="", files={**dict.fromkeys(contents, ""), **earlier}))
    for path in earlier.keys() - contents.keys():
        _remove(folder, path)
    files = {}
    for path, (member, content) in contents.items():
        files[path] = hashlib.sha256(b"%s %o %s" % (member.type, member.mode, content)).hexdigest()
        if earlier.get(path) != files[path] or not os.path.lexists(folder / path):
            _write(folder / path, member, content)
    _record(run, Shipment(digest=digest, files=files))


def runs_with_code() -> list[str]:
    return sorted(record.name[1 : -len(".json")] for record in code_folder("").glob(".*.json"))


def uninstall(run: str) -> None:
    """What the script has written stays here too."""
    for path in _last_shipment(run)["files"]:
        _remove(code_folder(run), path)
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


def _remove(folder: Path, path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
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
        if stored := state.load(_record_path(run), FORMAT):
            return Shipment(digest=stored["digest"], files=stored["files"])
    return Shipment(digest="", files={})


def _record(run: str, shipment: Shipment) -> None:
    state.save(_record_path(run), FORMAT, dict(shipment))
