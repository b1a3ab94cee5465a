"""The MD5s of objects whose ETag is none, so that each object is asked for its own only once."""

from __future__ import annotations

from contextlib import suppress
from typing import TypedDict

from .._common import state
from .._common.findings import FleetError
from .rclone import FILES_A_CALL, Rclone
from .rclone_listing import RemoteFile, ask_for_md5s
from .store import Store

_FORMAT = 1


class _Answers(TypedDict):
    origin: str
    md5s: dict[str, str]  # by `_identity`; empty for an object that has none


class MultipartMd5s:
    """An answer is kept for as long as the listing shows the same ETag, size and time.

    An object cannot change, nor can its metadata, while these stay. A lost file only costs time.
    """

    def __init__(self, origin: str, store: Store, *, check_mode: bool) -> None:
        self._origin = origin
        self._store = store
        self._file = store.root / "multipart.json"
        self._check_mode = check_mode

    def of(self, files: list[RemoteFile], rclone: Rclone) -> dict[str, str]:
        """By path; empty for an object that has none."""
        earlier = self._load()
        md5s = {}
        unknown = []
        for file in files:
            md5 = earlier.get(_identity(file))
            if md5 is None:
                unknown.append(file.path)
            else:
                md5s[file.path] = md5
        for start in range(0, len(unknown), FILES_A_CALL):
            md5s.update(ask_for_md5s(rclone, unknown[start : start + FILES_A_CALL]))
        if unknown and not self._check_mode:
            self._save(files, md5s)
        return md5s

    def _load(self) -> dict[str, str]:
        with suppress(FleetError, OSError):
            stored = state.load(self._file, _FORMAT, _Answers)
            if stored and stored["origin"] == self._origin:
                return stored["md5s"]
        return {}

    def _save(self, files: list[RemoteFile], md5s: dict[str, str]) -> None:
        answers = _Answers(origin=self._origin, md5s={})
        for file in files:
            if file.etag and file.path in md5s:
                answers["md5s"][_identity(file)] = md5s[file.path]
        with suppress(OSError):  # a full disk must not fail a run that has nothing to write
            self._store.create()
            state.save(self._file, _FORMAT, answers, durable=False)


def _identity(file: RemoteFile) -> str:
    return f"{file.etag} {file.size} {file.modified} {file.path}"
