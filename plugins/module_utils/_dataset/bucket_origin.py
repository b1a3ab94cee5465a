"""A prefix in an S3 bucket, which rclone reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from .incoming import Incoming
from .meter import Meter
from .multipart import MultipartMd5s
from .names import unfit_names
from .partial_file import PartialFile, Range
from .plan import Item, Plan, md5_tag, time_tag
from .rclone import FILES_A_CALL, Rclone
from .rclone_copy import LARGE_FILES, SMALL_FILES, STREAMS, copy_files, copy_range
from .rclone_listing import RemoteFile, list_files
from .s3_settings import settings_of
from .spec import Spec
from .store import Store

_LARGE_FILE = 64 << 20  # bytes, from which on a file is hashed while it arrives
_HUGE_FILE = 1 << 30  # bytes, from which on one stream is too slow even among many files
# A range costs a start of rclone, so it is long. But the hash waits for the first one.
_SHORTEST_RANGE = 64 << 20
_LONGEST_RANGE = 512 << 20
_RANGES_A_STREAM = 4
_SLOWEST_STREAM = 10e6  # bytes a second
_GARBLED = "\ufffd"  # what some stores list for a character that XML cannot hold


class Bucket:
    """An Origin. Its plan leaves out the keys that no file can be named after."""

    def __init__(self, spec: Spec, meter: Meter, *, check_mode: bool = False) -> None:
        """A node that its peers fill makes one too, so this needs neither rclone nor keys."""
        self._url = spec["src"]
        self._s3 = s3 = spec["s3"]
        self._meter = meter
        self._rclone = Rclone(self._url, settings_of(s3), s3["ca_cert"], spec["stall_timeout"])
        self._name = f"{s3['endpoint']} {self._rclone.remote}"  # it is part of stored tags
        self._multipart = MultipartMd5s(self._name, Store(spec["dest"]), check_mode=check_mode)

    def plan(self) -> Plan:
        files = self._files()
        left_out = unfit_names(files)
        for key in left_out:
            del files[key]
        if self._s3["etag_is_md5"]:
            without_md5 = [file for file in files.values() if not file.md5]
            for path, md5 in self._multipart.of(without_md5, self._rclone).items():
                files[path] = files[path]._replace(md5=md5)
        items = {path: self._item(file) for path, file in files.items()}
        return Plan.of_listing(items, self._url, left_out)

    def changed(self, paths: list[str], plan: Plan) -> list[str]:
        """Those of these files without an MD5 that are no longer as the plan has them."""
        files = self._files()
        changed = []
        for path in paths:
            if path not in files or self._item(files[path]) != plan.items[path]:
                changed.append(path)
        return changed

    def fetch(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        small = []
        large = []
        huge = []
        for path in paths:
            size = incoming.plan.items[path].size
            if size < _LARGE_FILE:
                small.append(path)
            elif size < _HUGE_FILE:
                large.append(path)
            else:
                huge.append(path)
        if len(large) < STREAMS:  # too few to fill the link with a stream each
            huge += large
            large = []

        for start in range(0, len(small), FILES_A_CALL):
            batch = small[start : start + FILES_A_CALL]
            yield from copy_files(self._rclone, batch, incoming.root, self._meter, SMALL_FILES)
        for path in large:
            (incoming.root / path).unlink(missing_ok=True)  # or its old bytes would be hashed
        yield from copy_files(
            self._rclone, large, incoming.root, self._meter, LARGE_FILES, incoming.follow
        )
        yield from self._fetch_in_ranges(huge, incoming)

    def fetch_ranges(self, path: str, ranges: list[Range], file: PartialFile) -> None:
        """Adds to `file` those of these ranges that the origin still has."""
        with self._streams() as streams:
            self._copy_ranges(path, ranges, file, streams)

    def _fetch_in_ranges(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        """The files share the streams, which go on to the next while one is still being hashed."""
        total = sum(incoming.plan.items[path].size for path in paths)
        length = total // (STREAMS * _RANGES_A_STREAM)
        length = min(max(length, _SHORTEST_RANGE), _LONGEST_RANGE)

        def fetch_file(path: str) -> str:
            with incoming.partial(path) as file:
                starts = range(0, file.size, length)
                ranges = [Range(start, min(start + length, file.size)) for start in starts]
                self._copy_ranges(path, ranges, file, streams)
                incoming.put_in_place(path, file)
            return path

        with self._streams() as streams, ThreadPoolExecutor(STREAMS) as files:
            try:
                yield from files.map(fetch_file, paths)
            finally:  # after a fault, each range that is left would wait for its own timeout
                streams.shutdown(cancel_futures=True)

    def _streams(self) -> ThreadPoolExecutor:
        """Fewer under a low limit on the rate, or each would be idle until it times out."""
        limit = self._meter.bytes_a_second
        if limit is None:
            return ThreadPoolExecutor(STREAMS)
        return ThreadPoolExecutor(min(math.ceil(limit / _SLOWEST_STREAM), STREAMS))

    def _copy_ranges(
        self, path: str, ranges: list[Range], file: PartialFile, streams: ThreadPoolExecutor
    ) -> None:
        def copy(part: Range) -> None:
            copy_range(self._rclone, path, part, file, self._meter)

        list(streams.map(copy, ranges))  # `list` raises their errors

    def _item(self, file: RemoteFile) -> Item:
        if file.md5 and self._s3["etag_is_md5"]:
            return Item(file.size, md5_tag(file.md5))
        return Item(file.size, time_tag(file.modified, self._name))

    def _files(self) -> dict[str, RemoteFile]:
        plain = {file.path: file for file in list_files(self._rclone)}
        if any(_GARBLED in key for key in plain):
            return self._ungarbled(plain)
        return plain

    def _ungarbled(self, plain: dict[str, RemoteFile]) -> dict[str, RemoteFile]:
        """From a URL-encoded listing. A store that cannot make one would garble + and % in it."""
        encoded = {file.path: file for file in list_files(self._rclone, url_encoded=True)}
        for key in plain:
            if _GARBLED not in key and key not in encoded:
                return plain
        return encoded
