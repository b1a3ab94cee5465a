"""Fetches objects with rclone: many whole ones into a folder, or one range through a pipe."""

from __future__ import annotations

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .meter import Meter
from .partial_file import PartialFile, Range
from .rclone import Rclone, log_entry, only
from .rclone_names import by_encoding

# For large files. One stream from a real store carries about 100 MB/s.
STREAMS = min(max(4 * (os.cpu_count() or 0), 8), 32)

_COPY_FLAGS = (
    # We know which files are missing, and hash them ourselves.
    "--no-check-dest",
    "--ignore-checksum",
    "--checkers=32",
    # A file is written front to back, so its size tells how much of it is there.
    "--inplace",
    "--multi-thread-streams=0",
    "--local-no-preallocate",
    "--local-no-set-modtime",
    "--verbose",  # the log tells which files are whole
)
_READ_AHEAD = "--buffer-size=4M"

_F_SETPIPE_SZ = 1031  # Python names it only from 3.10 on
_PIPE_SIZE = 1 << 20


class Tuning(NamedTuple):
    flags: tuple[str, ...]
    variables: Mapping[str, str]


# With small files, most of the time goes to what is done for each.
SMALL_FILES = Tuning(
    ("--transfers=32", "--s3-no-head-object", "--buffer-size=0", "--stats=1s"),
    {"GOGC": "off", "GOMEMLIMIT": "80MiB"},  # few garbage collections
)
LARGE_FILES = Tuning((f"--transfers={STREAMS}", _READ_AHEAD, "--stats=100ms"), {})


def copy_files(
    rclone: Rclone,
    paths: list[str],
    target: Path,
    meter: Meter,
    tuning: Tuning,
    is_growing: Callable[[str], None] = lambda _path: None,
) -> Iterator[str]:
    """Yields each file as soon as it is whole. Its hash is the caller's to check.

    Whenever rclone reports, `is_growing` is called for each file that is under way.
    """
    flags = [*_COPY_FLAGS, *tuning.flags]
    if meter.bytes_a_second:
        flags.append(f"--bwlimit={meter.bytes_a_second / 1024:.1f}k")
    for encoding, group in by_encoding(paths, f"{rclone.remote}{target}").items():
        path_by_spelling = {encoding.spelled(path): path for path in group}
        roots = [encoding.spelled(rclone.remote), encoding.spelled(str(target))]
        with only(path_by_spelling, encoding) as names:
            arguments = ["copy", *roots, *flags, *names]
            for spelling, is_whole in _progress(rclone, arguments, tuning.variables, meter):
                if spelling not in path_by_spelling:
                    continue
                if is_whole:
                    yield path_by_spelling.pop(spelling)  # a late report may still name it
                else:
                    is_growing(path_by_spelling[spelling])


def copy_range(rclone: Rclone, path: str, part: Range, file: PartialFile, meter: Meter) -> None:
    """Adds it to `file`, unless the object is gone or has another size."""
    rclone.meet_store()
    [encoding] = by_encoding([path], rclone.remote)
    arguments = ["cat", encoding.spelled(rclone.remote), _READ_AHEAD]
    # rclone does not notice a proxy that ignores ranges, and sends the object's start for each.
    # Such a one gives itself away with a byte beyond the end.
    count = part.size + 1 if part.end == file.size else part.size
    arguments += [f"--offset={part.start}", f"--count={count}"]
    with only([encoding.spelled(path)], encoding) as names, tempfile.TemporaryFile() as log:
        with rclone.running([*arguments, *names], log=log) as process:
            assert process.stdout
            with suppress(PermissionError):  # a user's pipes may hold only so much in all
                fcntl.fcntl(process.stdout, _F_SETPIPE_SZ, _PIPE_SIZE)
            with file.writer(part.start) as writer:
                copied = meter.copy("origin", process.stdout.read, writer, part.size)
            surplus = process.stdout.read()  # to the end, as a closed pipe would kill it
        if process.returncode:
            log.seek(0)
            raise rclone.failure(map(log_entry, log), process.returncode)
    if copied == part.size and not surplus:
        file.add(part)


def _progress(
    rclone: Rclone, arguments: list[str], variables: Mapping[str, str], meter: Meter
) -> Iterator[tuple[str, bool]]:
    """The files that the log names, each with whether it is whole."""
    rclone.meet_store()
    counted = 0
    remarks = []
    with rclone.running(arguments, variables) as process:
        assert process.stdout
        for line in process.stdout:
            entry = log_entry(line)
            if "stats" in entry:
                so_far = entry["stats"].get("bytes", counted)
                meter.add("origin", so_far - counted)
                counted = so_far
                for under_way in entry["stats"].get("transferring") or ():
                    yield under_way.get("name", ""), False
            elif entry.get("level") == "info" and "Copied" in entry["msg"]:
                yield entry.get("object", ""), True
            else:
                remarks.append(entry)
    if process.returncode:
        raise rclone.failure(remarks, process.returncode)
