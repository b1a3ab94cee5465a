"""What checks leave on the controller: logs, reports, and who last passed or failed."""

from __future__ import annotations

import fcntl
import hashlib
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...module_utils._common import state
from ...module_utils._gpu.hardware import HardwareFacts
from .outcome import Outcome, Trial
from .results import History, LastPass, Report, ReportPaths

FORMAT = 1

_READABLE_BY_ALL = 0o644


class Records:
    """The files of one check, and the history of all. Making one writes nothing."""

    def __init__(self, output_dir: str | None = None) -> None:
        self._home = state.state_home() / "nccl"
        output = self._home
        if output_dir:
            output = Path(output_dir)
        self._latest = output / "latest"
        self.started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        compact_time = re.sub("[-:]", "", self.started)
        self.folder = output / f"{compact_time}-{secrets.token_hex(2)}"

    @contextmanager
    def sole_use_of(self, hosts: list[str]) -> Iterator[None]:
        """Waits for this controller's other checks of these hosts, which would share the links."""
        self._home.mkdir(parents=True, exist_ok=True)
        # Now, so that a bad output_dir wastes no probe.
        self.folder.mkdir(parents=True, exist_ok=True)
        # Each host is one byte of the file. All checks lock in one order, so none deadlocks.
        offsets = sorted(int(_digest(host)[:12], 16) for host in hosts)
        with open(self._home / "hosts.lock", "a") as file:
            for offset in offsets:
                fcntl.lockf(file, fcntl.LOCK_EX, 1, offset)
            yield

    def keep_logs(
        self, round_number: int, trial: Trial, outcomes: dict[str, Outcome]
    ) -> dict[str, str]:
        """Writes each log that is not empty, and returns their paths by host."""
        paths = {}
        for host, outcome in outcomes.items():
            if not outcome.log:
                continue
            path = self.folder / f"round{round_number}" / _log_name(host, trial)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(outcome.log)
            paths[host] = str(path)
        return paths

    def write_reports(self, report: Report, junit: str) -> ReportPaths:
        """Also points `latest` at this check, once both are whole."""
        report_path = self.folder / "report.json"
        junit_path = self.folder / "junit.xml"
        state.save(report_path, FORMAT, report, mode=_READABLE_BY_ALL)
        state.write_atomically(junit_path, junit.encode(), mode=_READABLE_BY_ALL)
        new_link = self.folder / "latest"
        new_link.symlink_to(self.folder.name)
        new_link.replace(self._latest)
        return ReportPaths(report=str(report_path), junit=str(junit_path))

    def latest_report(self) -> Report | None:
        """None if no check has run. Raises FleetError if the file cannot be understood."""
        return state.load(self._latest / "report.json", FORMAT, Report)

    def history(self) -> History:
        """Empty if no check has run. Raises FleetError if the file cannot be understood."""
        history = state.load(self._home / "history.json", FORMAT, History)
        if history is None:
            return History(passes={}, failures={})
        return history

    def remember(self, passes: dict[str, LastPass], cleared: list[str], failed: list[str]) -> None:
        """Adds to the history. `passes` is by machine, and the lists are of hosts' identities.

        Raises FleetError, and leaves the file as it is, if that cannot be understood.
        """
        with state.locked(self._home / "history.lock"):
            history = self.history()
            history["passes"].update(passes)
            for identity in cleared:
                history["failures"].pop(identity, None)
            for identity in failed:
                history["failures"][identity] = self.started
            state.save(self._home / "history.json", FORMAT, history)


def machine_of(facts: HardwareFacts) -> str:
    """Names get reused and cards get swapped, and a pass holds for neither."""
    gpus = facts["gpus"] or []
    uuids = sorted(str(gpu["uuid"]) for gpu in gpus)
    return _digest(" ".join([str(facts["machine_id"]), *uuids]))[:24]


def _log_name(host: str, trial: Trial) -> str:
    """As node1-with-node2-mlx5_0.log."""
    parts = [host]
    if trial.is_pair:
        parts += [f"with-{peer}" for peer in trial.hosts if peer != host]
    if trial.hca:
        parts.append(trial.hca)
    return "-".join(parts).replace("/", "_") + ".log"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
