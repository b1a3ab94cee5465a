"""Where a dataset comes from: a bucket, a folder or an archive."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from .archive_origin import Archive, InRanges
from .bucket_origin import Bucket
from .folder_origin import Folder
from .incoming import Incoming
from .meter import Meter
from .nesting import require_apart_from_source
from .partial_file import PartialFile, Range
from .plan import Plan
from .spec import Spec
from .stalls import unless_stalled
from .store import Store


class Origin(Protocol):
    def plan(self) -> Plan:
        """The files that it holds now."""

    def fetch(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        """Puts these files into `incoming`, and yields each once it is whole.

        The caller checks them, and notices those that were not yielded.
        """

    def fetch_ranges(self, path: str, ranges: list[Range], file: PartialFile) -> None:
        """Adds to `file` those of these ranges that it can give. Threads may call it at once."""

    def changed(self, paths: list[str], plan: Plan) -> list[str]:
        """Those of these files, which have no hash, that are no longer as the plan has them."""


def origin_of(
    spec: Spec,
    store: Store,
    meter: Meter,
    *,
    check_mode: bool = False,
    in_ranges: InRanges | None = None,
) -> Origin:
    """Raises FleetError if the origin and `dest` lie one inside the other."""
    if spec["kind"] == "path":
        require_apart_from_source(store, spec["src"], spec["stall_timeout"])
    if is_archive(spec):
        return Archive(spec, store, meter, in_ranges)
    if spec["kind"] == "s3":
        return Bucket(spec, meter, check_mode=check_mode)
    return Folder(Path(spec["src"]), meter, spec["stall_timeout"])


def is_archive(spec: Spec) -> bool:
    """A folder on the controller counts, as it is uploaded as an archive."""
    if spec["kind"] != "path":
        return spec["kind"] in ("http", "controller")
    is_file = map(os.path.isfile, [spec["src"]])  # lazy, as a dead mount hangs even this
    return next(unless_stalled(is_file, spec["src"], spec["stall_timeout"]))
