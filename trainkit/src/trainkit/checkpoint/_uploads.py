"""Keeps the S3 tier current. All ranks upload the same step, or none does."""

from __future__ import annotations

from concurrent.futures import Future
from typing import NamedTuple

from trainkit.checkpoint._background import after, ends_soon, in_background
from trainkit.checkpoint._disk import Disk
from trainkit.checkpoint._records import Key, warn
from trainkit.checkpoint._s3 import Bucket


class _Upload(NamedTuple):
    key: Key
    arrived: Future[bool]


class Uploads:
    def __init__(self, bucket: Bucket | None, disk: Disk, keep: int) -> None:
        self._bucket = bucket
        self._disk = disk
        self._keep = keep
        self.whole: list[Key] = []
        self.is_owed = False  # stays so until an upload begins, and returns if that fails
        self._current: _Upload | None = None
        self.pruning: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._current is not None and not self._current.arrived.done()

    @property
    def has_failed(self) -> bool:
        if self._current is None or not self._current.arrived.done():
            return False
        return not self._current.arrived.result()

    def offer(self, key: Key) -> None:
        """`key` is whole on disk. It is uploaded if an upload is owed and none is under way."""
        if key in self.whole:
            self.is_owed = False
        if self._bucket and self.is_owed and not self._current:
            self._current = _Upload(key, self._begin(self._bucket, key))
            self.is_owed = False

    def settle(self, *, failed: bool) -> None:
        """No rank is uploading. `failed` says whether any gave up."""
        bucket = self._bucket
        if self._current is None or bucket is None:
            return
        key = self._current.key
        self._current = None
        if failed:
            problem = f"{key.folder} did not reach {bucket.url}"
            warn(f"{problem}; the next checkpoint on disk will be uploaded instead")
            self.is_owed = True
            return
        whole = [*self.whole, key][-self._keep :]
        self.whole = whole
        self.pruning = after(self.pruning, lambda: bucket.prune(whole, self._keep))

    def wait_a_moment(self) -> None:
        if self._current:
            ends_soon(self._current.arrived)

    def _begin(self, bucket: Bucket, key: Key) -> Future[bool]:
        try:
            record = self._disk.path(key, "json").read_bytes()
            file = open(self._disk.path(key, "pt"), "rb")  # noqa: SIM115
        except OSError as error:  # the other ranks go on to upload, and must hear of it
            warn(f"{key.folder} cannot be read for its upload: {error}")
            return in_background(lambda: False)
        return in_background(lambda: bucket.upload(key, file, record))
