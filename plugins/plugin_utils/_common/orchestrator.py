"""Calls to the orchestrator, which has the supervisors, their journals and the nodes' history."""

from __future__ import annotations

from typing import cast

from ...module_utils._common.findings import Finding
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
