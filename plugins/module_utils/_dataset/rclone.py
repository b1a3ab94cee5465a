"""Runs rclone. Settings and keys travel in its environment, never in its command line."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .._common.findings import FleetError, Json
from .._common.processes import die_with_parent
from .meter import Meter

SHIPPED = "~/.local/share/gpufleet/bin/rclone"  # where the controller puts its own
_OLDEST = (
    1,
    63,
)  # earlier ones write large files in place too, so one of the right size may be half there

# With small files, most of the time goes to what is done for each. So: no request for its size, which only serves to
# fetch a large one in parts; no rename, as one written front to back is whole when its size is right; few collections.
_SMALL_FILE_FLAGS = (
    "--transfers=32",
    "--s3-no-head-object",
    "--inplace",
    "--local-no-preallocate",
    "--local-no-set-modtime",
    "--buffer-size=0",
)
_SMALL_FILE_RUNTIME = {"GOGC": "off", "GOMEMLIMIT": "80MiB"}
# Large ones come in parts, and only as many at once as there are cores, so that some are hashed while others arrive.
_LARGE_FILE_FLAGS = (
    f"--transfers={min(max(os.cpu_count() or 0, 2), 16)}",
    "--multi-thread-cutoff=64M",
)

# rclone shows control characters, and names that are only dots, as look-alikes. A real look-alike gets a quote first.
_QUOTE = "\u201b"
_LOOK_ALIKES = {
    **{chr(0x2400 + code): chr(code) for code in range(32)},
    "\u2421": "\x7f",
    "\uff0f": "/",
}
_SHOWN = re.compile(f"{_QUOTE}(.)|([{''.join(_LOOK_ALIKES)}])")


def find() -> str | None:
    for program in filter(None, map(shutil.which, (os.path.expanduser(SHIPPED), "rclone"))):
        with suppress(OSError):  # built for another processor
            said = subprocess.run(
                [program, "version"], capture_output=True, text=True, check=False
            ).stdout
            if (version := re.match(r"rclone v(\d+)\.(\d+)", said)) and tuple(
                map(int, version.groups())
            ) >= _OLDEST:
                return program
    return None


def real_name(shown: str) -> str:
    return _SHOWN.sub(lambda match: match[1] or _LOOK_ALIKES[match[2]], shown)


def shown_name(name: str) -> str:
    quoted = re.sub(f"[{_QUOTE}{''.join(_LOOK_ALIKES)}]", lambda match: _QUOTE + match[0], name)
    return quoted.translate(
        {ord(real): shown for shown, real in _LOOK_ALIKES.items() if real != "/"}
    )


class Rclone:
    def __init__(self, settings: dict[str, str], flags: list[str]) -> None:
        program = find()
        if not program:
            raise FleetError(
                "rclone_missing",
                "This host has no rclone that it can run.",
                "Set rclone to one for its processor.",
            )
        self._command = [
            program,
            *flags,
            "--use-server-modtime",
            "--retries=1",
            "--low-level-retries=3",
            "--use-json-log",
        ]
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith("RCLONE_")
        }
        self._environment = {**inherited, "RCLONE_CONFIG": os.devnull, **settings}

    def files(self, remote: str) -> Iterator[Json]:
        return self._run(
            "lsjson", remote, "--recursive", "--files-only", "--no-mimetype", "--hash-type=md5"
        )

    def copy(
        self, remote: str, paths: list[str], target: Path, meter: Meter, *, small: bool
    ) -> Iterator[str]:
        """Yields each file as soon as it is whole. Its hash is the caller's to check."""
        limit = [f"--bwlimit={meter.bytes_a_second / 1024:.1f}k"] if meter.bytes_a_second else []
        counted = 0
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as listed:
            listed.writelines(f"{shown_name(path)}\n" for path in paths)
            listed.flush()
            choice = [
                f"--files-from-raw={listed.name}",
                "--no-traverse",
                "--no-check-dest",
                "--ignore-checksum",
            ]
            pace = ["--checkers=32", "--stats=1s", "--verbose", *limit]
            flags = [
                "--local-encoding=Slash,Dot",
                *choice,
                *pace,
                *(_SMALL_FILE_FLAGS if small else _LARGE_FILE_FLAGS),
            ]
            for entry in self._run(
                "copy", remote, str(target), *flags, **(_SMALL_FILE_RUNTIME if small else {})
            ):
                if "stats" in entry:
                    meter.add("origin", entry["stats"]["bytes"] - counted)
                    counted = entry["stats"]["bytes"]
                elif "Copied" in entry["msg"]:
                    yield real_name(entry["object"])

    def _run(self, *arguments: str, **variables: str) -> Iterator[Json]:
        complaint = last = ""
        with subprocess.Popen(
            [*self._command, *arguments],
            env={**self._environment, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            preexec_fn=die_with_parent,  # or it would write on, into the next run's transfer
        ) as rclone:
            try:
                for line in rclone.stdout or ():
                    entry = (
                        json.loads(line.rstrip(",\n"))
                        if line.startswith("{")
                        else {"level": "", "msg": line}
                    )
                    if entry.get("level") in ("error", "critical"):
                        complaint = complaint or entry["msg"]
                    elif "Path" in entry or "stats" in entry or "object" in entry:
                        yield entry
                    elif len(line) > 2:  # not the listing's brackets
                        last = entry["msg"]
            except BaseException:
                rclone.kill()
                raise
        if rclone.returncode:
            raise _failure(
                arguments[1].replace(":s3:", "s3://"), complaint or last, rclone.returncode
            )


def _failure(remote: str, said: str, exit_code: int) -> FleetError:
    said = " ".join(said.split())[-400:] or f"it exited with {exit_code}"
    if re.search("no space left|remaining disk space|quota exceeded", said):
        return FleetError(
            "no_space",
            f"The disk filled up during the transfer: {said}",
            "Free some, and run again.",
        )
    fix = "Check src, the s3 endpoint and its keys, and that this host reaches the endpoint. A new run resumes."
    return FleetError("origin_failed", f"rclone could not read {remote}: {said}", fix)
