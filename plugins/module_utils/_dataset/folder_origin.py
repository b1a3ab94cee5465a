"""A folder that the node sees, usually over NFS."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, TypeVar

from .._common.findings import FleetError
from .archive_origin import changed_meanwhile
from .incoming import Incoming
from .manifest import walk
from .meter import Meter
from .partial_file import PartialFile, Range
from .plan import Item, Plan, time_tag
from .stalls import unless_stalled

_READERS = 16  # NFS is bound by latency

Job = TypeVar("Job")
Result = TypeVar("Result")


class Folder:
    """An Origin. It raises FleetError once the folder has been silent for `stall_timeout`."""

    def __init__(self, folder: Path, meter: Meter, stall_timeout: float) -> None:
        self._folder = folder
        self._meter = meter
        self._timeout = stall_timeout

    def plan(self) -> Plan:
        name = str(self._folder)
        items = dict(unless_stalled(_items_in(self._folder), name, self._timeout))
        return Plan.of_listing(items, name)

    def fetch(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        copied = self._copy_all(paths, incoming)
        return unless_stalled(copied, str(self._folder), self._timeout, self._bytes_read)

    def fetch_ranges(self, path: str, ranges: list[Range], file: PartialFile) -> None:
        """Adds to `file` those of these ranges that the origin still has."""

        def copy(part: Range) -> None:
            copy_range(self._folder / path, part, file, self._meter)

        copied = _in_threads(copy, ranges)
        list(unless_stalled(copied, str(self._folder), self._timeout, self._bytes_read))

    def changed(self, paths: list[str], plan: Plan) -> list[str]:
        """Those of these files that are no longer as the plan has them."""
        items_now = self.plan().items
        return [path for path in paths if items_now.get(path) != plan.items[path]]

    def _copy_all(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        def copy(path: str) -> str:
            original = _opened(self._folder / path, str(self._folder))
            with original, incoming.writing(path) as file:
                self._meter.copy("origin", original.read, file)
            return path

        return _in_threads(copy, paths)

    def _bytes_read(self) -> int:
        return self._meter.moved["origin"]


def copy_range(source: Path, part: Range, file: PartialFile, meter: Meter) -> None:
    """Adds it to `file`, unless the source has become too short. It has no time limit."""
    with _opened(source, str(source)) as original, file.writer(part.start) as writer:
        original.seek(part.start)
        copied = meter.copy("origin", original.read, writer, part.size)
    if copied == part.size:
        file.add(part)


def folder_plan(folder: Path) -> Plan:
    """As `Folder.plan`, without a time limit."""
    return Plan.of_listing(dict(_items_in(folder)), str(folder))


def _in_threads(copy: Callable[[Job], Result], jobs: list[Job]) -> Iterator[Result]:
    with ThreadPoolExecutor(_READERS) as threads:
        yield from threads.map(copy, jobs)


def _opened(file: Path, origin: str) -> IO[bytes]:
    try:
        return open(file, "rb")
    except FileNotFoundError:
        raise changed_meanwhile(origin) from None


def _items_in(folder: Path) -> Iterator[tuple[str, Item]]:
    """Links to files count as files."""
    if not folder.is_dir():
        message = f"There is no file or folder {folder}."
        raise FleetError("origin_failed", message, "Check src, and that it is mounted.")
    for path, _stat in walk(folder):
        file = folder / path
        if not file.is_file():
            message = f"{file} is neither a file nor a link to one."
            raise FleetError("unsafe_name", message, "Remove or replace it.")
        stat = file.stat()
        yield path, Item(stat.st_size, time_tag(stat.st_mtime_ns, str(folder)))
