"""Runs rclone. Settings and keys travel in its environment, never in its command line."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from .._common.findings import FleetError
from .._common.foreign import ToolOutput
from .._common.processes import die_with_parent
from .meter import Meter

SHIPPED = "~/.local/share/gpufleet/bin/rclone"  # where the controller puts its own

# Earlier ones write large files in place too, so one of the right size may be half there.
_OLDEST_VERSION = (1, 63)

_COMMON_FLAGS = ("--use-server-modtime", "--retries=1", "--low-level-retries=3", "--use-json-log")
_LIST_FLAGS = ("--recursive", "--files-only", "--no-mimetype", "--hash-type=md5")
_COPY_FLAGS = (
    "--local-encoding=Slash,Dot",
    # We know which files are missing, and hash them ourselves.
    "--no-traverse",
    "--no-check-dest",
    "--ignore-checksum",
    "--checkers=32",
    # The log tells how far it is, and which files are whole.
    "--stats=1s",
    "--verbose",
)

# With small files, most of the time goes to what is done for each.
_SMALL_FILE_FLAGS = (
    "--transfers=32",
    "--s3-no-head-object",  # asking for the size only serves to fetch a large file in parts
    "--inplace",  # a file that is written front to back is whole when its size is right
    "--local-no-preallocate",
    "--local-no-set-modtime",
    "--buffer-size=0",
)
_SMALL_FILE_VARIABLES = {"GOGC": "off", "GOMEMLIMIT": "80MiB"}  # few garbage collections

# Large ones come in parts, and one for each core, so that some are hashed while others arrive.
_LARGE_FILES_AT_ONCE = min(max(os.cpu_count() or 0, 2), 16)
_LARGE_FILE_FLAGS = (f"--transfers={_LARGE_FILES_AT_ONCE}", "--multi-thread-cutoff=64M")

# rclone's exit code is the same for a full disk as for other faults, so its words must tell.
_DISK_FULL = re.compile("no space left|remaining disk space|quota exceeded")
_MOST_QUOTED = 400  # characters of its complaint

# rclone shows control characters as look-alikes. A real look-alike gets a quote before it.
_QUOTE = "\u201b"
_CONTROL_LOOK_ALIKES = {chr(0x2400 + code): chr(code) for code in range(32)} | {"\u2421": "\x7f"}
_LOOK_ALIKES = _CONTROL_LOOK_ALIKES | {"\uff0f": "/"}
_TO_LOOK_ALIKES = {ord(real): shown for shown, real in _CONTROL_LOOK_ALIKES.items()}
_NEEDS_QUOTE = re.compile(f"[{_QUOTE}{''.join(_LOOK_ALIKES)}]")
_QUOTED_OR_LOOK_ALIKE = re.compile(f"{_QUOTE}(.)|([{''.join(_LOOK_ALIKES)}])")


class RemoteFile(NamedTuple):
    path: str
    size: int
    md5: str | None  # None or empty for an object that was uploaded in parts
    modified: str  # as rclone prints it


def find() -> str | None:
    """The path of an rclone that runs here and is new enough. The controller's comes first."""
    for name in (os.path.expanduser(SHIPPED), "rclone"):
        program = shutil.which(name)
        if program and _is_usable(program):
            return program
    return None


def _is_usable(program: str) -> bool:
    try:
        ran = subprocess.run([program, "version"], capture_output=True, text=True, check=False)
    except OSError:  # built for another processor
        return False
    version = re.match(r"rclone v(\d+)\.(\d+)", ran.stdout)
    return version is not None and (int(version[1]), int(version[2])) >= _OLDEST_VERSION


def real_name(shown: str) -> str:
    """The name of the file that rclone shows as `shown`."""

    def real_character(match: re.Match[str]) -> str:
        quoted, look_alike = match.groups()
        return quoted or _LOOK_ALIKES[look_alike]

    return _QUOTED_OR_LOOK_ALIKE.sub(real_character, shown)


def shown_name(name: str) -> str:
    """The reverse of `real_name`. It fits on one line."""
    quoted = _NEEDS_QUOTE.sub(lambda match: _QUOTE + match[0], name)
    return quoted.translate(_TO_LOOK_ALIKES)


class Rclone:
    """It heeds `settings` alone, and none of the node's own rclone configuration."""

    def __init__(self, settings: dict[str, str], flags: list[str]) -> None:
        program = find()
        if not program:
            message = "This host has no rclone that it can run."
            raise FleetError("rclone_missing", message, "Set rclone to one for its processor.")
        self._command = [program, *flags, *_COMMON_FLAGS]
        self._environment = {}
        for name, value in os.environ.items():
            if not name.startswith("RCLONE_"):
                self._environment[name] = value
        self._environment["RCLONE_CONFIG"] = os.devnull
        self._environment.update(settings)

    def files(self, remote: str) -> Iterator[RemoteFile]:
        for listed in self._run("lsjson", remote, list(_LIST_FLAGS), {}):
            if "Path" not in listed:  # a notice about the bucket, such as that of its region
                continue
            md5 = listed.get("Hashes", {}).get("md5")
            yield RemoteFile(real_name(listed["Path"]), listed["Size"], md5, listed["ModTime"])

    def copy(
        self, remote: str, paths: list[str], target: Path, meter: Meter, *, small: bool
    ) -> Iterator[str]:
        """Yields each file as soon as it is whole. Its hash is the caller's to check."""
        arguments = [str(target), *_COPY_FLAGS]
        variables = {}
        if small:
            arguments += _SMALL_FILE_FLAGS
            variables = _SMALL_FILE_VARIABLES
        else:
            arguments += _LARGE_FILE_FLAGS
        if meter.bytes_a_second:
            arguments.append(f"--bwlimit={meter.bytes_a_second / 1024:.1f}k")

        with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as names:
            for path in paths:
                names.write(f"{shown_name(path)}\n")
            names.flush()
            arguments.append(f"--files-from-raw={names.name}")

            counted = 0
            for entry in self._run("copy", remote, arguments, variables):
                if "stats" in entry:
                    so_far = entry["stats"]["bytes"]
                    meter.add("origin", so_far - counted)
                    counted = so_far
                elif "Copied" in entry["msg"]:
                    yield real_name(entry["object"])

    def _run(
        self, verb: str, remote: str, arguments: list[str], variables: Mapping[str, str]
    ) -> Iterator[ToolOutput]:
        """Yields what rclone says of files and of its progress. Raises FleetError if it fails."""
        first_error = ""
        last_message = ""
        with subprocess.Popen(
            [*self._command, verb, remote, *arguments],
            env={**self._environment, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            preexec_fn=die_with_parent,  # or it would write on, into the next run's transfer
        ) as rclone:
            assert rclone.stdout
            try:
                for line in rclone.stdout:
                    entry = _parsed(line)
                    if entry.get("level") in ("error", "critical"):
                        if not first_error:
                            first_error = entry["msg"]
                    elif "Path" in entry or "stats" in entry or "object" in entry:
                        yield entry
                    elif line.strip() not in ("", "[", "]"):  # the listing's brackets
                        last_message = entry["msg"]
            except BaseException:
                rclone.kill()
                raise
        if rclone.returncode:
            raise _failure(remote, first_error or last_message, rclone.returncode)


def _parsed(line: str) -> ToolOutput:
    """A listing has one object on each line, and so has the log. A crash prints plain text."""
    if not line.startswith("{"):
        return {"msg": line}
    entry: ToolOutput = json.loads(line.rstrip(",\n"))
    return entry


def _failure(remote: str, complaint: str, exit_code: int) -> FleetError:
    said = " ".join(complaint.split())[-_MOST_QUOTED:]
    if not said:
        said = f"it exited with {exit_code}"
    if _DISK_FULL.search(said):
        message = f"The disk filled up during the transfer: {said}"
        return FleetError("no_space", message, "Free some, and run again.")
    url = remote.replace(":s3:", "s3://")
    return FleetError(
        "origin_failed",
        f"rclone could not read {url}: {said}",
        "Check src, the s3 endpoint and its keys, and that this host reaches the endpoint. "
        "A new run resumes.",
    )
