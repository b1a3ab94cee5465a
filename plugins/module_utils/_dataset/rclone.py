"""Runs rclone. Settings and keys travel in its environment, never in its command line."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO

from .._common.findings import FleetError
from .._common.foreign import ToolOutput
from .._common.processes import die_with_parent
from . import s3_faults
from .rclone_names import VERBATIM, Encoding

SHIPPED = "~/.local/share/gpufleet/bin/rclone"  # where the controller puts its own
FILES_A_CALL = 20_000  # bounds rclone's memory

# The log then has all that the store answers. That holds secrets, so it is never quoted or stored.
DUMP_FLAGS = ("--dump=responses", "-vv")

# Earlier ones write large files in place too, so one of the right size may be half there.
_OLDEST_VERSION = (1, 63)

_CONNECT_TIMEOUT = 15  # seconds

_COMMON_FLAGS = ("--use-server-modtime", "--retries=1", "--low-level-retries=3", "--use-json-log")
_COMMON_VARIABLES = {"GOGC": "400"}  # collecting garbage is a quarter of its start
_BY_NAME_FLAGS = (
    "--no-traverse",
    "--no-unicode-normalization",  # or of two keys that look the same, one is passed over
)

# One try at an empty listing.
_PROBE_FLAGS = ("--low-level-retries=1", *DUMP_FLAGS)
_PROBE_FOLDER = ".gpufleet-probe/"
_TRY_FAILED = "low level retry"

_ERROR_LEVELS = ("error", "critical", "fatal")
# What DUMP_FLAGS make it say before its log is JSON. That includes its settings, and so the keys.
_EARLY_LINE = re.compile(r"[\d/ :.]*(DEBUG :|NOTICE: Automatically setting)")


def find() -> str | None:
    """The path of an rclone that runs here and is new enough."""
    return next(filter(_is_usable, installed()), None)


def installed() -> list[str]:
    """The path of each rclone here, whether it runs or not. The controller's comes first."""
    found = map(shutil.which, (os.path.expanduser(SHIPPED), "rclone"))
    return [program for program in found if program]


def _is_usable(program: str) -> bool:
    environment = {**os.environ, **_COMMON_VARIABLES}
    try:
        ran = subprocess.run(
            [program, "version"], env=environment, capture_output=True, text=True, check=False
        )
    except OSError:  # built for another processor
        return False
    version = re.match(r"rclone v(\d+)\.(\d+)", ran.stdout)
    return version is not None and (int(version[1]), int(version[2])) >= _OLDEST_VERSION


def _missing() -> FleetError:
    message = "This host has no rclone that it can run."
    return FleetError("rclone_missing", message, "Set rclone to one for its processor.")


class Rclone:
    """Reads one s3://bucket/prefix. It heeds `settings` alone, and not the node's configuration.

    Threads may share it. Each start of the program takes a tenth of a second, so it makes few.
    """

    def __init__(
        self, url: str, settings: dict[str, str], ca_cert: str | None, timeout: int
    ) -> None:
        self.remote = remote_of(url)
        self.url = self.remote.replace(":s3:", "s3://", 1)
        self._ca_cert = ca_cert
        connect_timeout = min(timeout, _CONNECT_TIMEOUT)
        self._flags = [f"--timeout={timeout}s", f"--contimeout={connect_timeout}s", *_COMMON_FLAGS]
        self._environment = {}
        for name, value in os.environ.items():
            if not name.startswith("RCLONE_"):
                self._environment[name] = value
        self._environment["RCLONE_CONFIG"] = os.devnull
        self._environment.update(_COMMON_VARIABLES)
        self._environment.update(settings)

        self._program: str | None = None
        self.region_told: str | None = None
        self.has_met_store = False  # so the region is settled, and there are keys
        self._probing = threading.Lock()

    def heed(self, message: str) -> bool:
        """Takes a line of a log with DUMP_FLAGS. True if it tells the region, so start again.

        rclone follows a redirect only without an endpoint, and only for one of the files that are
        under way. And where there are no keys, it waits for the metadata service at every try. So
        this raises FleetError at the first.
        """
        if s3_faults.lacks_credentials(message):
            raise s3_faults.no_credentials(self.url)
        region = s3_faults.region_in(message)
        if not region or self.region_told:
            return False
        self.region_told = region
        self._environment["RCLONE_S3_REGION"] = region
        return True

    def meet_store(self) -> None:
        """Comes before any work but a listing. Other faults than `heed` knows are left to that."""
        with self._probing:
            if not self.has_met_store:
                self._probe()
                self.has_met_store = True

    @contextmanager
    def running(
        self,
        arguments: list[str],
        variables: Mapping[str, str] | None = None,
        log: IO[bytes] | int = subprocess.STDOUT,
    ) -> Iterator[subprocess.Popen[bytes]]:
        """When this is left, rclone has ended."""
        with _temporary_file(self._ca_cert or "") as ca_file:
            command = [self._chosen_program(), *self._flags, *arguments]
            if self._ca_cert:
                command.append(f"--ca-cert={ca_file}")
            try:
                rclone = subprocess.Popen(
                    command,
                    env={**self._environment, **(variables or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    preexec_fn=die_with_parent,  # or it would write on, into the next transfer
                )
            except OSError:
                if not find():
                    raise _missing() from None
                raise
            with rclone:
                try:
                    yield rclone
                except BaseException:
                    rclone.kill()
                    raise

    def failure(self, log: Iterable[ToolOutput], exit_code: int) -> FleetError:
        """The first error is the cause. Else rclone's last words are, as a notice or plain text."""
        if not find():
            return _missing()
        remarks = [entry for entry in log if entry.get("level") not in ("info", "debug")]
        errors = [entry["msg"] for entry in remarks if entry.get("level") in _ERROR_LEVELS]
        if errors:
            complaint = errors[0]
        else:
            last_words = " ".join(entry["msg"] for entry in remarks).strip()
            complaint = last_words or f"it exited with {exit_code}"
        return s3_faults.failure(self.url, complaint, self.region_told)

    def _chosen_program(self) -> str:
        """The only one is asked for its version only if it fails. One too old refuses to copy."""
        if not self._program:
            programs = installed()
            self._program = programs[0] if len(programs) == 1 else find()
        if not self._program:
            raise _missing()
        return self._program

    def _probe(self) -> None:
        arguments = ["lsjson", self.remote + _PROBE_FOLDER, *_PROBE_FLAGS, *VERBATIM.flags()]
        with self.running(arguments) as rclone:
            assert rclone.stdout
            for line in rclone.stdout:
                message = log_entry(line)["msg"]
                if self.heed(message) or message.startswith(_TRY_FAILED):
                    rclone.kill()
                    return


def remote_of(url: str) -> str:
    """rclone's name for s3://bucket/prefix."""
    return f":s3:{url[len('s3://') :].rstrip('/')}/"


@contextmanager
def only(spellings: Iterable[str], encoding: Encoding) -> Iterator[list[str]]:
    """The flags that make rclone ask for these keys, without a listing."""
    with _temporary_file("\n".join(spellings)) as names:
        yield [f"--files-from-raw={names}", *_BY_NAME_FLAGS, *encoding.flags()]


def log_entry(line: bytes) -> ToolOutput:
    """It always has `msg`. The log has one object on each line, but a crash prints plain text."""
    text = line.decode(errors="replace")
    with suppress(ValueError):
        entry = json.loads(text)
        if isinstance(entry, dict):
            return {"msg": "", **entry}
    is_cut_short = text.startswith("{")  # by a kill; it may be part of a dump
    if is_cut_short or _EARLY_LINE.match(text):
        return {"msg": text, "level": "debug"}
    return {"msg": text}


@contextmanager
def _temporary_file(text: str) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
        file.flush()
        yield file.name
