"""Keeps the S3 tier current. All ranks upload the same step, or none does."""

from __future__ import annotations

from concurrent.futures import Future

from trainkit.checkpoint._background import after, ends_soon, in_background
from trainkit.checkpoint._disk import Disk
from trainkit.checkpoint._records import Key, warn
from trainkit.checkpoint._s3 import Bucket


class Uploads:
    def __init__(self, bucket: Bucket | None, disk: Disk, keep: int) -> None:
        self._bucket, self._disk, self._keep = bucket, disk, keep
        self.whole: list[Key] = []
        self.is_owed = False  # stays so until an upload begins, and returns if that fails
        self._current: tuple[Key, Future[bool]] | None = None
        self.pruning: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._current and not self._current[1].done())

    @property
    def has_failed(self) -> bool:
        return bool(self._current and self._current[1].done() and not self._current[1].result())

    def offer(self, key: Key) -> None:
        """`key` is whole on disk."""
        bucket = self._bucket
        self.is_owed &= key not in self.whole
        if bucket and self.is_owed and not self._current:
            self._current = key, self._begin(bucket, key)
            self.is_owed = False

    def settle(self, *, failed: bool) -> None:
        """No rank is uploading. `failed` says whether any gave up."""
        if not (self._current and (bucket := self._bucket)):
            return
        key, self._current = self._current[0], None
        if failed:
            warn(
                f"{key.folder} did not reach {bucket.url}; the next checkpoint on disk will be uploaded instead"
            )
            self.is_owed = True
        else:
            whole = self.whole = [*self.whole, key][-self._keep :]
            self.pruning = after(self.pruning, lambda: bucket.prune(whole, self._keep))

    def wait_a_moment(self) -> None:
        if self._current:
            ends_soon(self._current[1])

    def _begin(self, bucket: Bucket, key: Key) -> Future[bool]:
        try:
            record = self._disk.path(key, "json").read_bytes()
            file = open(self._disk.path(key, "pt"), "rb")  # noqa: SIM115
        except OSError as error:  # the other ranks go on to upload, and must hear of it
            warn(f"{key.folder} cannot be read for its upload: {error}")
            return in_background(lambda: False)
        return in_background(lambda: bucket.upload(key, file, record))
