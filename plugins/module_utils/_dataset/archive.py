"""Unpacks tar and zip archives. Only files and folders come out, and only inside the target."""

from __future__ import annotations

import gzip
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from .._common.findings import FleetError
from .disk import with_folders

_UTF8_FLAG = 0x800

# zipfile raises RuntimeError for an encrypted archive, and for a method that it lacks.
_UNREADABLE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    RuntimeError,
)


def unpack(
    archive: Path, target: Path, name: str, require_room: Callable[[list[int]], None]
) -> None:
    target.mkdir()
    try:
        # Tar comes first: a tar file that ends with a zip member also passes for a zip.
        if tarfile.is_tarfile(archive):
            _unpack_tar(archive, target, require_room)
        else:
            _unpack_zip(archive, target, require_room)
    except _UNREADABLE as error:
        fix = "Give a whole tar (plain, gzip, bzip2 or xz) or zip archive."
        raise FleetError(
            "archive_unreadable", f"{name} cannot be unpacked: {error}.", fix
        ) from error


def lone_top_folder(tree: Path) -> Path:
    children = list(tree.iterdir())
    return children[0] if len(children) == 1 and children[0].is_dir() else tree


def _unpack_tar(archive: Path, target: Path, require_room: Callable[[list[int]], None]) -> None:
    with tarfile.open(archive) as tar:
        files = [member for member in tar if not member.isdir()]
        require_room(with_folders({member.name: _size(tar, member) for member in files}))
        _require_proper_end(tar)
        for member in tar:
            path = _inside(target, member.name)
            if not member.isdir():
                _write(_content(tar, member), path)


def _require_proper_end(tar: tarfile.TarFile) -> None:
    """tarfile takes a cut or broken header for the end, and never reads as far as a compressed stream's checksum."""
    stream = tar.fileobj
    assert stream
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it is cut short or damaged")
    while stream.read(1 << 20):
        pass


def _size(tar: tarfile.TarFile, member: tarfile.TarInfo) -> int:
    return member.size if member.isreg() else _content(tar, member).seek(0, os.SEEK_END)


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    """A link to a file of the archive becomes a copy of it."""
    with suppress(KeyError, RecursionError):
        if not os.path.isabs(member.linkname) and (content := tar.extractfile(member)):
            return content
    raise _unsafe(member.name, "is a device, or a link to something that is no file of the archive")


def _unpack_zip(archive: Path, target: Path, require_room: Callable[[list[int]], None]) -> None:
    with zipfile.ZipFile(archive) as opened:
        require_room(
            with_folders({member.filename: member.file_size for member in opened.infolist()})
        )
        for member in opened.infolist():
            path = _inside(target, _name_of(member))
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _unsafe(member.filename, "is a link")
            if not member.is_dir():
                _write(opened.open(member), path)


def _name_of(member: zipfile.ZipInfo) -> str:
    """Info-ZIP writes UTF-8 without saying so, and zipfile then assumes the code page of DOS."""
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _inside(target: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise _unsafe(name, "would land outside dest")
    return target / path


def _write(content: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, open(path, "wb") as file:
        shutil.copyfileobj(content, file, 1 << 20)


def _unsafe(name: str, why: str) -> FleetError:
    return FleetError(
        "archive_unsafe",
        f"The archive's entry {name!r} {why}.",
        "Pack it again with plain files and relative names.",
    )
