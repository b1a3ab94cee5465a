"""Looks at the host's health while an attempt runs.

Each Report starts the looks that are due, and carries what the earlier ones found. So nothing is
looked at while nobody asks, and no look delays a Report or another look.
"""

from __future__ import annotations

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...._common import state
from ...._common.findings import Finding, FleetError
from ...._gpu.health.protocol import HealthOptions
from ...protocol import Job, Report
from ..protocol import Fault, Vitals
from .cpu import CpuSource
from .disks import DiskSource
from .gpus import GpuSource
from .idle_gpus import idle_gpus
from .memory import FORMAT, Memory, Problem, recall
from .ports import PortSignSource, PortSource
from .source import Source, problem_with
from .xids import XidSource

_PATIENCE = 15  # seconds, after which a look that has not returned is a finding
_LAST_LOOK = 0.3  # seconds at most; it usually takes a few milliseconds
_MOST_FAULTS = 12
_MOST_SIGNS = 4
_ORDER = ("fatal", "port", "error", "warning", "info")


class Lookout:
    """One for each agent. `folder` is the run's own on this host."""

    def __init__(self, folder: Path, kernel_log: Path = Path("/dev/kmsg")) -> None:
        self._folder = folder
        self._kernel_log = kernel_log
        self._sources: _Sources | None = None
        # The latest of each source. One that is stuck outlasts its attempt, and gets no company.
        self._looks: dict[str, _Look] = {}

    def vitals(
        self, attempt_id: str, job: Job, options: HealthOptions, report: Report, *, is_last: bool
    ) -> Vitals | None:
        """`job` has its working folder. None if the attempt has not run since the host booted."""
        if not report["running"] and report["exit_code"] is None:
            return None
        if self._sources is None or self._sources.attempt_id != attempt_id:
            self._sources = _Sources(attempt_id, job, options, self._folder, self._kernel_log)
        sources = self._sources
        has_counted_steps = any(rank["steps"] for rank in report["ranks"])
        sources.gpus.is_training = has_counted_steps or report["advances"] > 0

        for source in sources.all:
            source.options = options  # a playbook may change them while the run trains
        if is_last or not report["running"]:
            self._take_last_look([sources.xids, sources.ports])
        else:
            for source in filter(self._is_due, sources.all):
                self._looks[source.name] = _Look(source)
        return Vitals(faults=self._faults(sources, job, options), signs=sources.signs())

    def _is_due(self, source: Source) -> bool:
        last = self._looks.get(source.name)
        if last is None:
            return True
        if last.ended_at is None:
            return False
        return last.source is not source or time.monotonic() - last.ended_at >= source.every

    def _take_last_look(self, sources: list[Source]) -> None:
        """A rank can die of a fault before the next look would have seen it."""
        deadline = time.monotonic() + _LAST_LOOK
        for source in sources:
            last = self._looks.get(source.name)
            if last is None or last.wait(deadline):
                self._looks[source.name] = _Look(source)
                self._looks[source.name].wait(deadline)

    def _faults(self, sources: _Sources, job: Job, options: HealthOptions) -> list[Fault]:
        problems: dict[str, Problem] = {}  # by subject, as several folders may lie on one disk
        for source in sources.all:
            found = sources.memory["problems"].get(source.name, [])
            for problem in [*found, *self._silence_of(source)]:
                if problem["finding"]["code"] not in options["ignore"]:
                    problems.setdefault(problem["subject"], problem)
        if not problems:
            return []
        idle = idle_gpus(sources.memory, job)
        faults = [_as_fault(problem, idle) for problem in problems.values()]
        return sorted(faults, key=_gravity)[:_MOST_FAULTS]

    def _silence_of(self, source: Source) -> list[Problem]:
        look = self._looks.get(source.name)
        if look is None or look.ended_at is not None:
            return []
        if time.monotonic() - look.began_at < _PATIENCE:
            return []
        finding = source.silence(_PATIENCE)
        if finding is None:
            return []
        problem = problem_with(_blind(source), finding.as_warning())
        return [{**problem, "since": look.began_at + _PATIENCE}]


class _Sources:
    """Those of one attempt."""

    def __init__(
        self, attempt_id: str, job: Job, options: HealthOptions, folder: Path, kernel_log: Path
    ) -> None:
        path = folder / f"{attempt_id}.vitals.json"
        self.attempt_id = attempt_id
        self.memory = memory = recall(path)
        self.xids = XidSource(memory, options, attempt_id, kernel_log)
        self.ports = PortSource(memory, options)
        self.gpus = GpuSource(memory, options, attempt_id)
        self.all = [self.xids, self.ports, self.gpus]
        self.all += [PortSignSource(memory, options), CpuSource(memory, options)]
        for written in _written_folders(job, options, folder):
            self.all.append(DiskSource(memory, options, written))
        self.all.append(_Saver(memory, options, path))

    def signs(self) -> list[str]:
        """A few of each source, so that eight hot GPUs do not hide a busy CPU."""
        signs = []
        for source in self.all:
            signs += source.signs[:_MOST_SIGNS]
        return signs


class _Saver(Source):
    """Stores the memory for the next agent. It is a source, as a write may block too."""

    name = "memory"
    every = 0

    def __init__(self, memory: Memory, options: HealthOptions, path: Path) -> None:
        super().__init__(memory, options)
        self._path = path
        self._saved = ""

    def look(self) -> list[Problem]:
        content = json.dumps(self.memory)
        if content != self._saved:
            with suppress(OSError):  # a full disk, or a folder that was deleted
                state.save(self._path, FORMAT, self.memory, durable=False)
                self._saved = content
        return []


class _Look:
    """One look of a source, in a thread. It leaves what it found in the source's memory."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.began_at = time.monotonic()
        self.ended_at: float | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # the host has no thread to spare; the next look may get one
            self.ended_at = self.began_at

    def wait(self, deadline: float) -> bool:
        """Returns whether it has ended."""
        if self.ended_at is None:
            self._thread.join(max(deadline - time.monotonic(), 0))
        return self.ended_at is not None

    def _run(self) -> None:
        source = self.source
        before = source.memory["problems"].get(source.name, [])
        try:
            found = source.look()
        except Exception as error:
            standing = [each for each in before if not each["subject"].startswith(_blind(source))]
            found = [*standing, problem_with(_blind(source), _of_failure(source, error))]

        # A problem keeps its first words and its age.
        known = {(each["subject"], each["impact"]): each for each in before}
        problems = [known.get((each["subject"], each["impact"]), each) for each in found]
        source.memory["problems"][source.name] = problems
        self.ended_at = time.monotonic()


def _blind(source: Source) -> str:
    return f"no sight of {source.name}"


def _of_failure(source: Source, error: Exception) -> Finding:
    if isinstance(error, FleetError):
        return error.finding.as_warning()
    message = f"The look at {source.name} failed: {error!r}."
    return Finding("not_checked", message, "Run gpu_health_info on the host.", "info")


def _written_folders(job: Job, options: HealthOptions, logs: Path) -> list[str]:
    """It touches none of them, as any may be on a dead mount."""
    working = job["chdir"] or "."
    folders = [working, str(logs), "/dev/shm", *options["nvme_paths"]]
    if job["checkpoint_dir"]:
        folders.append(os.path.join(working, os.path.expanduser(job["checkpoint_dir"])))
    return list(dict.fromkeys(folders))


def _as_fault(problem: Problem, idle_gpus: set[str | None]) -> Fault:
    fault = Fault(
        finding=problem["finding"],
        impact=problem["impact"],
        age=round(time.monotonic() - problem["since"], 1),
    )
    if problem["impact"] != "fatal" or not idle_gpus:
        return fault
    if problem["gpu"] is None:
        remark = "The run uses only some of the host's GPUs, and may not be affected."
    elif problem["gpu"] in idle_gpus:
        remark = "The run does not use that GPU."
    else:
        return fault
    finding = Finding.from_dict(problem["finding"])
    finding = replace(finding, message=f"{finding.message} {remark}")
    return {**fault, "finding": finding.as_warning().as_dict(), "impact": "none"}


def _gravity(fault: Fault) -> int:
    if fault["impact"] != "none":
        return _ORDER.index(fault["impact"])
    return _ORDER.index(fault["finding"]["severity"])
