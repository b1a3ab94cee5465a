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
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from .._common.findings import FleetError
from .disk import RequireRoom, with_folders

_BLOCK = 1 << 20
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


def unpack(archive: Path, target: Path, name: str, require_room: RequireRoom) -> None:
    """Makes `target`, and asks for room before it writes. Messages call the archive `name`."""
    target.mkdir()
    try:
        # Tar comes first: a tar file that ends with a zip member also passes for a zip.
        if tarfile.is_tarfile(archive):
            _unpack_tar(archive, target, require_room)
        else:
            _unpack_zip(archive, target, require_room)
    except _UNREADABLE as error:
        message = f"{name} cannot be unpacked: {error}."
        fix = "Give a whole tar (plain, gzip, bzip2 or xz) or zip archive."
        raise FleetError("archive_unreadable", message, fix) from error


def lone_top_folder(tree: Path) -> Path:
    """The folder in `tree`, if nothing is beside it; else `tree` itself."""
    children = list(tree.iterdir())
    if len(children) == 1 and children[0].is_dir():
        return children[0]
    return tree


def _unpack_tar(archive: Path, target: Path, require_room: RequireRoom) -> None:
    with tarfile.open(archive) as tar:
        sizes = {}
        for member in tar.getmembers():
            if not member.isdir():
                sizes[member.name] = _size(tar, member)
        require_room(with_folders(sizes))
        _require_proper_end(tar)
        for member in tar:
            path = _inside(target, member.name)
            if not member.isdir():
                _write(_content(tar, member), path)


def _require_proper_end(tar: tarfile.TarFile) -> None:
    """tarfile takes a cut or broken header for the end."""
    stream = tar.fileobj
    assert stream
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it is cut short or damaged")
    # Nor does it read as far as a compressed stream's checksum.
    while stream.read(_BLOCK):
        pass


def _size(tar: tarfile.TarFile, member: tarfile.TarInfo) -> int:
    if member.isreg():
        return member.size
    return _content(tar, member).seek(0, os.SEEK_END)


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    """A link to a file of the archive becomes a copy of it."""
    content = None
    if not os.path.isabs(member.linkname):
        with suppress(KeyError, RecursionError):  # a link to nothing, or a loop of links
            content = tar.extractfile(member)
    if content is None:
        why = "is a device, or a link to something that is no file of the archive"
        raise _unsafe(member.name, why)
    return content


def _unpack_zip(archive: Path, target: Path, require_room: RequireRoom) -> None:
    with zipfile.ZipFile(archive) as opened:
        sizes = {member.filename: member.file_size for member in opened.infolist()}
        require_room(with_folders(sizes))
        for member in opened.infolist():
            path = _inside(target, _name_of(member))
            unix_mode = member.external_attr >> 16
            if stat.S_ISLNK(unix_mode):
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
        shutil.copyfileobj(content, file, _BLOCK)


def _unsafe(name: str, why: str) -> FleetError:
    return FleetError(
        "archive_unsafe",
        f"The archive's entry {name!r} {why}.",
        "Pack it again with plain files and relative names.",
    )
