"""Keeps new launches off the hosts that have failed a check, until they pass that check again."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, TypedDict

from ...module_utils._common import state
from ...module_utils._common.findings import Finding
from ...module_utils._common.text import some
from .._common.fleet import Fleet
from .check_folder import FORMAT
from .results import CheckName

_TITLES: dict[CheckName, str] = {"nccl": "NCCL check", "burn": "burn check"}


class Failures(TypedDict):
    """What the history of each check has."""

    # By Fleet.identity, for each host that has not passed since: when the failed check started.
    failures: dict[str, str]


class GateOptions(TypedDict):
    ignore_nccl_check: bool
    ignore_burn_check: bool


class Failure(NamedTuple):
    host: str
    check: CheckName
    time: str


def history_path(check: CheckName) -> Path:
    return state.state_home() / check / "history.json"


def failures_of(hosts: list[str], fleet: Fleet, options: GateOptions) -> list[Failure]:
    """Raises FleetError if the history of a check that is not ignored cannot be understood."""
    heeded: list[CheckName] = []
    if not options["ignore_nccl_check"]:
        heeded.append("nccl")
    if not options["ignore_burn_check"]:
        heeded.append("burn")

    failures = []
    for check in heeded:
        history = state.load(history_path(check), FORMAT, Failures)
        if history is None:
            continue
        for host in hosts:
            time = history["failures"].get(fleet.identity(host))
            if time:
                failures.append(Failure(host, check, time))
    return failures


def refusal(run: str, hosts: list[str], failures: list[Failure]) -> Finding | None:
    """Why a run is not launched on these hosts, if it is not."""
    reasons = []
    overrides = []
    for check, title in _TITLES.items():
        failed = []
        for failure in failures:
            if failure.check == check and failure.host in hosts:
                failed.append(f"{failure.host} ({failure.time})")
        if failed:
            reasons.append(f"the last {title} failed on {some(failed)}")
            overrides.append(f"ignore_{check}_check: true")
    if not reasons:
        return None
    message = f"The run {run} was not launched, as {', and '.join(reasons)}."
    fix = f"Mend that and run the check again, or set {' and '.join(overrides)}."
    return Finding("run_withheld", message, fix)
