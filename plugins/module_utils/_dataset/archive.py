"""Unpacks tar and zip archives. Only files and folders come out, and only inside the target."""

from __future__ import annotations

import bz2
import errno
import gzip
import io
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from .._common.findings import FleetError
from .checksums import Hashes, HashingWriter
from .disk import RequireRoom, with_folders
from .names import described, unfit_names
from .spool import SpooledFile

_BLOCK = 1 << 20
_UTF8_FLAG = 0x800

# zipfile raises RuntimeError for an encrypted archive, and for a method that it lacks.
_UNREADABLE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
)
# gzip and bz2 raise an OSError without a number, and a wrong offset in a zip is a bad seek.
_ERRNOS_OF_DAMAGE = (None, errno.EINVAL)


class _Compression(NamedTuple):
    start: bytes  # of its files
    reader: Callable[..., io.BufferedIOBase]  # of a path or an open file


_COMPRESSIONS = {
    "gzip": _Compression(b"\x1f\x8b", gzip.open),
    "bzip2": _Compression(b"BZh", bz2.open),
    "xz": _Compression(b"\xfd7zXZ\0", lzma.open),
}
_ZIP_START = b"PK\3\4"
_TAR_MARK = slice(257, 262)  # where a header says "ustar"


class UnpackedEarly(NamedTuple):
    """What was read of a tar during its download. It counts only if the checksum then held."""

    files: Sequence[SpooledFile] = ()  # the first of its regular files, which still lack names
    members: Sequence[tarfile.TarInfo] = ()  # all, if nothing else is left to read; else none


def unpack(
    archive: Path,
    target: Path,
    name: str,
    require_room: RequireRoom,
    early: UnpackedEarly | None = None,
) -> dict[Path, Hashes]:
    """Makes `target`, and asks for room before it writes. Messages call the archive `name`.

    Returns the SHA-256 of each file, as it was written.
    """
    target.mkdir()
    with open(archive, "rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    kind = _kind(start)
    try:
        # Tar comes first: a tar file that ends with a zip member also passes for a zip.
        if tarfile.is_tarfile(archive):
            return _unpack_tar(archive, target, require_room, early or UnpackedEarly())
        if kind == "zip" or (not kind and zipfile.is_zipfile(archive)):
            return _unpack_zip(archive, target, require_room)
        raise _no_archive(archive, kind, name)
    except _UNREADABLE as error:
        raise _damaged(name, kind, error) from error
    except OSError as error:
        if error.errno not in _ERRNOS_OF_DAMAGE:
            raise
        raise _damaged(name, kind, error) from error


def decompressed(file: io.BufferedReader) -> io.BufferedIOBase:
    """`file` itself, unless it is compressed."""
    kind = _kind(file.peek(tarfile.BLOCKSIZE))
    if kind in _COMPRESSIONS:
        return _COMPRESSIONS[kind].reader(file)
    return file


def lone_top_folder(tree: Path) -> Path:
    """The folder in `tree`, if nothing is beside it; else `tree` itself."""
    children = list(tree.iterdir())
    if len(children) == 1 and children[0].is_dir():
        return children[0]
    return tree


def _kind(start: bytes) -> str | None:
    """What a file that starts so claims to be."""
    if start[_TAR_MARK] == b"ustar":
        return "tar"
    if start.startswith(_ZIP_START):
        return "zip"
    for kind, compression in _COMPRESSIONS.items():
        if start.startswith(compression.start):
            return kind
    return None


def _no_archive(archive: Path, kind: str | None, name: str) -> FleetError:
    """For a file that does not begin as a tar. If damage is the cause, that is raised."""
    if kind == "tar":
        raise tarfile.ReadError("its first header is broken")
    message = f"{name} is neither a tar nor a zip archive."
    if kind in _COMPRESSIONS:
        with _COMPRESSIONS[kind].reader(archive) as stream:
            while stream.read(_BLOCK):
                pass
        message = f"{name} is a whole {kind} file, but what it holds is no tar archive."
    fix = "Give a tar (plain, gzip, bzip2 or xz) or zip archive."
    return FleetError("archive_unreadable", message, fix)


def _damaged(name: str, kind: str | None, error: Exception) -> FleetError:
    if isinstance(error, RuntimeError):
        message = f"{name} cannot be unpacked: {error}."
        fix = "Pack it again without a password, as a tar or a plain zip."
    else:
        message = f"{name} is a damaged or incomplete {kind or 'archive'} file: {error}."
        fix = "Fetch it or pack it again."
    return FleetError("archive_unreadable", message, fix)


def _unpack_tar(
    archive: Path, target: Path, require_room: RequireRoom, early: UnpackedEarly
) -> dict[Path, Hashes]:
    hashes = {}
    with tarfile.open(archive) as tar:
        members = early.members
        if not members:
            members = tar.getmembers()
            _require_proper_end(tar)  # first, as damage may look like any other fault
        regular = [member for member in members if member.isreg()]
        in_spool = dict(zip(regular, early.files))
        sizes = {}
        for member in members:
            if not member.isdir() and member not in in_spool:
                sizes[member.name] = _size(tar, member)
        _require_fit(member.name for member in members if not member.isdir())
        require_room(with_folders(sizes, moved=(member.name for member in in_spool)))
        for member in members:
            path = target / _relative(member.name)
            if member in in_spool and not member.linkname:  # else `_content` must judge it
                hashes[path] = _move(in_spool[member], path)
            elif not member.isdir():
                hashes[path] = _write(_content(tar, member), path)
    return hashes


def _require_proper_end(tar: tarfile.TarFile) -> None:
    """tarfile takes a cut or broken header for the end."""
    stream = tar.fileobj
    assert stream
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("a header is cut short or broken")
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


def _unpack_zip(archive: Path, target: Path, require_room: RequireRoom) -> dict[Path, Hashes]:
    hashes = {}
    with zipfile.ZipFile(archive) as opened:
        sizes = {member.filename: member.file_size for member in opened.infolist()}
        _require_fit(_name_of(member) for member in opened.infolist() if not member.is_dir())
        require_room(with_folders(sizes))
        for member in opened.infolist():
            path = target / _relative(_name_of(member))
            unix_mode = member.external_attr >> 16
            if stat.S_ISLNK(unix_mode):
                raise _unsafe(member.filename, "is a link")
            if not member.is_dir():
                hashes[path] = _write(opened.open(member), path)
    return hashes


def _name_of(member: zipfile.ZipInfo) -> str:
    """Info-ZIP writes UTF-8 without saying so, and zipfile then assumes the code page of DOS."""
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _require_fit(names: Iterable[str]) -> None:
    unfit = unfit_names({str(_relative(name)) for name in names})
    if unfit:
        message = f"No file can be named after these entries of the archive: {described(unfit)}."
        raise FleetError("archive_unsafe", message, "Pack it again with other names for them.")


def _relative(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise _unsafe(name, "would land outside dest")
    return path


def _write(content: IO[bytes], path: Path) -> Hashes:
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, open(path, "wb") as file:
        writer = HashingWriter(file, ["sha256"])
        shutil.copyfileobj(content, writer, _BLOCK)
    return writer.hashes()


def _move(file: SpooledFile, path: Path) -> Hashes:
    path.parent.mkdir(parents=True, exist_ok=True)
    file.place.replace(path)
    return {"sha256": file.sha256}


def _unsafe(name: str, why: str) -> FleetError:
    return FleetError(
        "archive_unsafe",
        f"The archive's entry {name!r} {why}.",
        "Pack it again with plain files and relative names.",
    )
