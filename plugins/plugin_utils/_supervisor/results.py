"""What supervised_run and supervised_run_info return, without the keys that Ansible adds."""

from __future__ import annotations

from typing import TypedDict, Union

from ...module_utils._common.findings import Finding, FindingDict, as_dicts, errors, failure
from ...module_utils._supervisor.request import Diff, StatusOrAbsent
from ...module_utils._supervisor.status import RunStatus, RunSummary
from ...module_utils._supervisor.timeline import AttemptStatus


class _EveryResult(TypedDict):
    changed: bool
    findings: list[FindingDict]


class TaskResult(_EveryResult, total=False):
    failed: bool  # with `msg`, if a finding is an error
    msg: str
    diff: Diff  # of a start or a stop
    log: str  # if supervised_run_info was asked for one


class KnownRun(RunSummary, TaskResult):
    """The result for a run that has a journal."""


class FailedCall(TaskResult):
    """The result if the preflight failed, or the orchestrator could tell nothing."""

    name: str


class UnlaunchedRun(TaskResult):
    """The result for a run that was withheld, was found finished, or is started in check mode."""

    name: str
    status: StatusOrAbsent
    attempts: list[AttemptStatus]  # always empty


RunResult = Union[KnownRun, UnlaunchedRun, FailedCall]


class RunTable(TaskResult):
    lines: list[str]


class Overview(RunTable):
    """The result of supervised_run_info without a name, if the orchestrator answered."""

    runs: list[RunStatus]


def task_result(findings: list[Finding], *, changed: bool = False) -> TaskResult:
    result = TaskResult(changed=changed, findings=as_dicts(findings))
    if errors(findings):
        result["failed"] = True
        result["msg"] = failure(findings)["msg"]
    return result
