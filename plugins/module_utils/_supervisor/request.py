"""What the controller asks of the orchestrator beside a run's settings, and what it hears back."""

from __future__ import annotations

from typing import Literal, TypedDict, Union

from .._common.findings import Finding, FindingDict
from .cordons.protocol import ClusterView
from .journal import Status
from .status import RunSummary

Restart = Literal[
    "never",
    "if_changed",  # if the run has ended, or its identity differs
    "always",
]
StatusOrAbsent = Union[Status, Literal["absent"]]  # absent: it was never launched


class CodeArchive(TypedDict):
    digest: str
    content: str  # a .tar.gz, in base64


class StartRequest(TypedDict):
    restart: Restart
    waits: bool  # the task stays until the run has ended
    addresses: dict[str, str]  # of the declared hosts
    pods: dict[str, list[str]]  # that use GPUs, by host
    cluster: ClusterView | None  # None if the playbook has no cluster at hand
    withheld: FindingDict | None  # what keeps it from being launched; None if nothing does
    code_archive: CodeArchive | None  # None until it is asked for
    is_complete: bool  # the controller has answered `Needs`


class Needs(TypedDict):
    """The orchestrator has done nothing, and is to be called again with these."""

    code: bool
    hosts: list[str]  # to which it needs a route


class Diff(TypedDict, total=False):
    """The run's status under its name. Both are left out if nothing changed."""

    before: dict[str, StatusOrAbsent]
    after: dict[str, StatusOrAbsent]


class _Outcome(TypedDict):
    changed: bool
    findings: list[Finding]


class ControlReply(_Outcome, total=False):
    """The answer to a start or a stop. It has one of the first three, unless a preflight failed."""

    needs: Needs
    run: RunSummary
    status: StatusOrAbsent  # of a run that this call did not launch, and has nothing to tell of
    holds: dict[str, str]  # as in the settings, less the closed hosts that have no rank
    diff: Diff
