"""The Xids that the driver has logged since the attempt began."""

from __future__ import annotations

import re
import time
from pathlib import Path

from ...._common import processes
from ...._common.findings import Finding
from ...._gpu.health.host_rules import not_checked
from ...._gpu.health.kernel_log import KernelLog, Xid, number_of, xids
from ...._gpu.health.protocol import HealthOptions
from ...._gpu.health.xid_catalog import CONTEXT_SWITCH_TIMEOUT, RECOVERY_ACTION_CHANGED
from ...._gpu.health.xid_rules import finding_of
from ...._gpu.smi_sample import address_in
from ..protocol import Impact
from .memory import Memory, Problem
from .source import Source, problem_with

_PID = re.compile(r"\bpid=(?P<pid>\d+)")


class XidSource(Source):
    """An Xid is an event, so its problem lasts for the rest of the attempt."""

    name = "kernel log"
    every = 0.5

    def __init__(self, memory: Memory, options: HealthOptions, attempt_id: str, log: Path) -> None:
        super().__init__(memory, options)
        self._attempt_id = attempt_id
        self._log = KernelLog(log)

    def look(self) -> list[Problem]:
        try:
            records = self._log.new_records()
        except OSError:
            return [problem_with(self.name, not_checked("Xids"))]
        last_old = self.memory["last_record"]
        if last_old is None:
            self.memory["last_record"] = max(map(number_of, records), default=-1)
            return []

        # The kernel may by now have overwritten what an earlier agent read.
        known = self.memory["problems"].get(self.name, [])
        problems = {each["subject"]: each for each in known if each["finding"]["code"] == "xid"}
        new_records = [record for record in records if number_of(record) > last_old]
        for xid in xids(new_records, time.monotonic()):
            thing = f"{xid.device} Xid {xid.number}"
            if xid.number == RECOVERY_ACTION_CHANGED:  # each takes the place of the one before
                problems = _without(thing, problems)
            finding = finding_of(xid, "during this attempt")
            if finding:
                gpu = None if xid.on_switch else address_in(xid.device)
                problem = problem_with(thing, finding, self._impact(xid, finding), gpu)
                if problem["impact"] == "fatal" or problem["subject"] not in problems:
                    problems[problem["subject"]] = problem
        return list(problems.values())

    def _impact(self, xid: Xid, finding: Finding) -> Impact:
        if finding.severity != "error":
            return "none"
        if xid.number == CONTEXT_SWITCH_TIMEOUT and self._names_another_job(xid):
            return "none"
        return "fatal"

    def _names_another_job(self, xid: Xid) -> bool:
        named = _PID.search(xid.detail)
        if not named:
            return False
        pid = int(named["pid"])
        return processes.is_alive(pid) and pid not in processes.members(self._attempt_id)


def _without(thing: str, problems: dict[str, Problem]) -> dict[str, Problem]:
    return {subject: each for subject, each in problems.items() if not subject.startswith(thing)}
