"""The folder on the controller that holds the logs and reports of one NCCL, RDMA or burn check."""

from __future__ import annotations

import fcntl
import hashlib
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ...module_utils._common import state
from ...module_utils._common.shapes import Shape
from ...module_utils._common.text import utc
from .results import ReportPaths

FORMAT = 1

_READABLE_BY_ALL = 0o644


class CheckFolder:
    """`check` names the default for `output_dir`. Making one writes nothing."""

    def __init__(self, check: str, output_dir: str | None) -> None:
        output = state.state_home() / check
        if output_dir:
            output = Path(output_dir)
        self.latest = output / "latest"
        self.started = utc(time.time())
        compact_time = re.sub("[-:]", "", self.started)
        self.folder = output / f"{compact_time}-{secrets.token_hex(2)}"

    @contextmanager
    def sole_use_of(self, hosts: list[str]) -> Iterator[None]:
        """Waits for this controller's other checks of these hosts, which would disturb this one."""
        lock = _lock_file()
        # Now, so that a bad output_dir wastes no probe.
        self.folder.mkdir(parents=True, exist_ok=True)
        # Each host is one byte of the file. All checks lock in one order, so none deadlocks.
        offsets = sorted(map(_offset, hosts))
        with open(lock, "a") as file:
            for offset in offsets:
                fcntl.lockf(file, fcntl.LOCK_EX, 1, offset)
            yield

    def keep_log(self, round_number: int, name: str, log: str) -> str:
        """Returns its path."""
        path = self.folder / f"round{round_number}" / f"{name.replace('/', '_')}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(log)
        return str(path)

    def read_latest(self, shape: type[Shape]) -> Shape | None:
        """None if no check has run. Raises FleetError if the file cannot be understood."""
        return state.load(self.latest / "report.json", FORMAT, shape)

    def write_reports(self, report: Mapping[str, object], junit: str) -> ReportPaths:
        """Also points `latest` at this check, once both are whole."""
        report_path = self.folder / "report.json"
        junit_path = self.folder / "junit.xml"
        state.save(report_path, FORMAT, report, mode=_READABLE_BY_ALL)
        state.write_atomically(junit_path, junit.encode(), mode=_READABLE_BY_ALL)
        new_link = self.folder / "latest"
        new_link.symlink_to(self.folder.name)
        new_link.replace(self.latest)
        return ReportPaths(report=str(report_path), junit=str(junit_path))


@contextmanager
def hosts_without_a_check(hosts: list[str]) -> Iterator[list[str]]:
    """Those that no other check of this controller has. They are kept for this process's next."""
    free = []
    with open(_lock_file(), "a") as file:
        for host in hosts:
            with suppress(BlockingIOError):
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _offset(host))
                free.append(host)
        yield free


def _lock_file() -> Path:
    lock = state.state_home() / "nccl/hosts.lock"  # one for all kinds of check
    lock.parent.mkdir(parents=True, exist_ok=True)
    return lock


def _offset(host: str) -> int:
    return int(digest(host)[:12], 16)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
