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
from ...module_utils._common.findings import Json
from .outcome import Outcome, Trial
from .results import History, Report

FORMAT = 1


class Records:
    def __init__(self, output_dir: str | None = None) -> None:
        self._home = state.state_home() / "nccl"
        self.started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self.folder = (
            Path(output_dir or self._home)
            / f"{re.sub('[-:]', '', self.started)}-{secrets.token_hex(2)}"
        )

    @contextmanager
    def sole_use_of(self, hosts: list[str]) -> Iterator[None]:
        """Waits for other checks of these hosts from this controller, which would halve each other's bandwidth."""
        self._home.mkdir(parents=True, exist_ok=True)
        self.folder.mkdir(
            parents=True, exist_ok=True
        )  # now, so that a bad output_dir wastes no probe
        with open(self._home / "hosts.lock", "a") as file:
            for offset in sorted(
                int(_digest(host)[:12], 16) for host in hosts
            ):  # in one order, so none deadlocks
                fcntl.lockf(file, fcntl.LOCK_EX, 1, offset)
            yield

    def keep_logs(self, number: int, trial: Trial, outcomes: dict[str, Outcome]) -> dict[str, str]:
        paths = {}
        for host, outcome in outcomes.items():
            if outcome.log:
                peers = (
                    [other for other in trial.hosts if other != host]
                    if len(trial.hosts) == 2
                    else []
                )
                name = "-".join(
                    [host, *(f"with-{peer}" for peer in peers), *filter(None, [trial.hca])]
                )
                path = self.folder / f"round{number}" / f"{name.replace('/', '_')}.log"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(outcome.log)
                paths[host] = str(path)
        return paths

    def write_reports(self, report: Json, junit: str) -> Json:
        state.save(self.folder / "report.json", FORMAT, report, mode=0o644)
        state.write_atomically(self.folder / "junit.xml", junit.encode(), mode=0o644)
        link = self.folder / "latest"
        link.symlink_to(self.folder.name)
        link.replace(self.folder.with_name("latest"))
        return {"report": str(self.folder / "report.json"), "junit": str(self.folder / "junit.xml")}

    def latest_report(self) -> Report | None:
        return state.load(self.folder.with_name("latest") / "report.json", FORMAT, Report)

    def history(self) -> History:
        """`passes` has each machine's last pass, `failures` the time for each host that has not passed since."""
        return state.load(self._home / "history.json", FORMAT, History) or {
            "passes": {},
            "failures": {},
        }

    def remember(self, passes: dict[str, Json], cleared: list[str], failed: list[str]) -> None:
        with state.locked(self._home / "history.lock"):
            history = self.history()
            failures = {
                host: when for host, when in history["failures"].items() if host not in cleared
            }
            updated = {
                "passes": {**history["passes"], **passes},
                "failures": {**failures, **dict.fromkeys(failed, self.started)},
            }
            state.save(self._home / "history.json", FORMAT, updated)


def machine_of(facts: Json) -> str:
    """Names get reused and cards get swapped, and a pass holds for neither."""
    return _digest(
        " ".join([str(facts["machine_id"]), *sorted(str(gpu["uuid"]) for gpu in facts["gpus"])])
    )[:24]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
