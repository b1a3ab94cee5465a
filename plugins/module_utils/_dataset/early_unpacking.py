"""Copies a tar's files into the spool while the tar is still arriving.

The bytes are unproven, so no name in them is used. This judges nothing, and just stops at a fault.
Once the checksum holds, `archive.unpack` does the rest, and refuses what it must.
"""

from __future__ import annotations

import io
import os
import shutil
import tarfile
from contextlib import suppress

from .archive import UnpackedEarly, decompressed
from .checksums import BLOCK
from .partial_file import PartialFile
from .spool import Spool

# In bytes. They keep wrong headers from filling the memory.
_LONGEST_READ = 4 * BLOCK
_MOST_IN_HEADERS = 2 << 30


def unpack_early(archive: PartialFile, spool: Spool) -> UnpackedEarly:
    """Ends the spool. It stops soon after `archive` is closed."""
    if spool.has_ended:
        return UnpackedEarly()
    members = []
    # Unproven bytes can make tarfile raise nearly anything.
    with suppress(Exception), archive.reader() as packed:
        stream = _ForwardOnly(decompressed(packed))
        with tarfile.open(fileobj=stream, mode="r:") as tar:
            spool.begin(archive.size)
            _spool_files(tar, spool)
            is_plain = all(member.isreg() or member.isdir() for member in tar)
            if is_plain and _ends_properly(stream):
                members = tar.getmembers()
    spool.end()
    return UnpackedEarly(spool.files, members)


def _spool_files(tar: tarfile.TarFile, spool: Spool) -> None:
    in_headers = 0
    for member in tar:
        in_headers += member.offset_data - member.offset
        if in_headers > _MOST_IN_HEADERS:
            raise ValueError("the headers are too many")
        if member.isreg():
            content = tar.extractfile(member)
            assert content
            with spool.adding(member.size) as file:
                shutil.copyfileobj(content, file, BLOCK)


def _ends_properly(stream: _ForwardOnly) -> bool:
    """tarfile takes a broken header for the end, and does not read as far as gzip's checksum."""
    if stream.last_read != bytes(tarfile.BLOCKSIZE):
        return False
    while stream.read(BLOCK):
        pass
    return True


class _ForwardOnly(io.BufferedIOBase):
    """Keeps a wrong size in a header from sending tarfile in circles."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._position = 0
        self.last_read = b""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _LONGEST_READ:
            raise ValueError("a header is too long")
        self.last_read = self._stream.read(size)
        self._position += len(self.last_read)
        return self.last_read

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET or offset < self._position:
            raise ValueError("a header leads backwards")
        while self._position < offset:
            if not self.read(min(offset - self._position, BLOCK)):
                raise EOFError
        return offset
