"""Calls to the orchestrator, which has the supervisors, their journals and the nodes' history."""

from __future__ import annotations

from typing import cast

from ...module_utils._common.findings import Finding, FleetError, worst_first
from ...module_utils._common.module import Reply, Request
from .fleet import Answer, Fleet, ask

CONTROL_MODULE = "gpufleet.ops._run_control"

_ABOUT_THE_ORCHESTRATOR = ("unreachable", "module_failed")


def ask_orchestrator(
    fleet: Fleet, request: Request[Reply], module: str = CONTROL_MODULE
) -> Answer[Reply]:
    """Each finding names the host that it is about, which is seldom the orchestrator."""
    orchestrator = next(iter(fleet.group("orchestrator")), "localhost")
    answer = ask(fleet, module, {orchestrator: request}, as_task=False)[orchestrator]
    if answer.reply is not None:
        return Answer(answer.reply, cast(list[Finding], answer.reply["findings"]))

    findings = []
    for finding in answer.findings:
        if finding.code in _ABOUT_THE_ORCHESTRATOR:
            findings.append(finding)
        else:
            findings.append(finding.on(None))
    return Answer(None, findings)


def reply_to(fleet: Fleet, request: Request[Reply], module: str = CONTROL_MODULE) -> Reply:
    """Raises FleetError if the orchestrator gives none."""
    answer = ask_orchestrator(fleet, request, module)
    if answer.reply is None:
        cause = worst_first(answer.findings)[0]
        raise FleetError(cause.code, cause.message, cause.fix)
    return answer.reply
