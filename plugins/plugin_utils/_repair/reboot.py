"""Reboots hosts, and waits until they are back.

ansible.builtin.reboot does not fit. It reboots whenever it is called, so a repair that goes on
after an interruption would reboot a host twice. It also fails on a host that is down already.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...module_utils._common.findings import Finding
from ...module_utils._common.module import Request, request
from ...module_utils._common.text import duration
from ...module_utils._gpu.sysfs import read
from ...module_utils._repair.reboot import BOOT_ID, Boot, read_boot, reboot_from
from .._common.fleet import Answer, Fleet, ask
from .._common.orchestrator import ask_orchestrator
from .node_module import NODE_MODULE

_ANSWER_SECONDS = 30
_POLL_SECONDS = 2


@dataclass
class Rebooted:
    boot_id: str | None = None  # the new one; None if there is none, and a finding says why
    rebooted: bool = False  # this call asked for the reboot
    findings: list[Finding] = field(default_factory=list)


def boot_ids(fleet: Fleet, hosts: list[str]) -> dict[str, str | Finding]:
    """A finding says why a host gave none."""
    requests = dict.fromkeys(hosts, request(read_boot))
    found: dict[str, str | Finding] = {}
    for host, answer in ask(fleet, NODE_MODULE, requests, timeout=_ANSWER_SECONDS).items():
        if answer.reply is None:
            found[host] = answer.findings[0]
        else:
            found[host] = answer.reply["boot_id"]
    return found


def why_not_reboot(fleet: Fleet, hosts: list[str]) -> dict[str, Finding]:
    """For those that are the controller or the orchestrator, under whatever name."""
    known = {}
    for host, boot_id in boot_ids(fleet, hosts).items():
        if isinstance(boot_id, str):
            known[host] = boot_id
    return _refusals(fleet, known)


def reboot(fleet: Fleet, before: Mapping[str, str], timeout: float) -> dict[str, Rebooted]:
    """`before` has each host's boot id. One that has another by now is not rebooted again."""
    results = {host: Rebooted() for host in before}
    for host, refusal in _refusals(fleet, before).items():
        results[host].findings.append(refusal)

    waiting = [host for host in before if not results[host].findings]
    deadline = time.monotonic() + timeout
    while waiting:
        requests = {host: _next_request(results[host], before[host]) for host in waiting}
        answers = ask(fleet, NODE_MODULE, requests, timeout=_ANSWER_SECONDS)
        for host, answer in answers.items():
            _take_in(answer, results[host], before[host])
        waiting = [host for host in waiting if _is_pending(results[host])]
        if time.monotonic() >= deadline:
            for host in waiting:
                results[host].findings.append(_not_back(host, answers[host], timeout))
            break
        if waiting:
            fleet.drop_connections(waiting)
            time.sleep(_POLL_SECONDS)
    return results


def _next_request(result: Rebooted, boot_id: str) -> Request[Boot]:
    """A request without an answer may have been lost, so it is sent again."""
    if result.rebooted:
        return request(read_boot)
    return request(reboot_from, boot_id=boot_id)


def _take_in(answer: Answer[Boot], result: Rebooted, boot_id: str) -> None:
    if answer.reply is None:
        # Any other failure is what a host on its way down or up gives.
        result.findings += [each for each in answer.findings if each.code == "reboot_refused"]
    elif answer.reply["boot_id"] == boot_id:
        result.rebooted = True
    else:
        result.boot_id = answer.reply["boot_id"]


def _is_pending(result: Rebooted) -> bool:
    return result.boot_id is None and not result.findings


def _refusals(fleet: Fleet, boot_id_of: Mapping[str, str]) -> dict[str, Finding]:
    """A container has its host's boot id, so this finds a controller in a pod on the host too."""
    reasons = {}
    if fleet.group("orchestrator"):
        answer = ask_orchestrator(fleet, request(read_boot), NODE_MODULE)
        for host, boot_id in boot_id_of.items():
            if answer.reply is None:
                reasons[host] = f"it may be the orchestrator. {answer.findings[0].message}"
            elif boot_id == answer.reply["boot_id"]:
                reasons[host] = "it is the orchestrator, on which the supervisors run."
    of_controller = read(BOOT_ID)
    for host, boot_id in boot_id_of.items():
        if boot_id == of_controller:
            reasons[host] = "this playbook runs on it."

    refusals = {}
    for host, reason in reasons.items():
        message = f"{host} is not rebooted, as {reason}"
        fix = "Reboot it by hand when that does no harm, then repair it without repair_reboot."
        refusals[host] = Finding("reboot_refused", message, fix, host=host)
    return refusals


def _not_back(host: str, last: Answer[Boot], timeout: float) -> Finding:
    if last.reply is None:
        message = f"{host} is not back after {duration(timeout)}. {last.findings[0].message}"
        fix = "Look at its console. Run the repair again once it is up."
    else:
        message = (
            f"{host} was told to reboot, and still has its old boot after {duration(timeout)}."
        )
        fix = "A hung driver can block a shutdown. Cycle its power, and run the repair again."
    return Finding("reboot_timeout", message, fix, host=host)
