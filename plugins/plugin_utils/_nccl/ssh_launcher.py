"""Runs probes straight on the hosts."""

from __future__ import annotations

from ...module_utils._common.module import Request
from ...module_utils._nccl.on_host import ProbeReply
from .._common.fleet import Answer, Fleet, ask
from .eligibility import busy
from .options import LaunchOptions
from .outcome import Outcome, Program, Trial

PROBE_MODULE = "gpufleet.ops._nccl_probe"

_REPORTING_SECONDS = 20  # for a host to report that its probe ran out of time


class SshLauncher:
    """A Launcher."""

    def __init__(self, fleet: Fleet, program: Program, options: LaunchOptions) -> None:
        self._fleet = fleet
        self._program = program
        self._options = options

    def __call__(self, trials: list[Trial]) -> list[dict[str, Outcome]]:
        requests: dict[str, Request[ProbeReply]] = {}
        for trial in trials:
            requests.update(self._program.requests(trial))
        answers = ask(
            self._fleet,
            self._program.module,
            requests,
            forks=len(requests),  # one for each, as the ranks wait for each other
            timeout=self._options["timeout"] + _REPORTING_SECONDS,
        )
        return [_outcomes(trial, answers) for trial in trials]


def _outcomes(trial: Trial, answers: dict[str, Answer[ProbeReply]]) -> dict[str, Outcome]:
    first_host, *other_hosts = trial.hosts
    first = _outcome(first_host, answers[first_host])
    outcomes = {first_host: first}
    for host in other_hosts:
        if host in answers:
            outcomes[host] = _outcome(host, answers[host])
        else:  # a user's command, whose output speaks for all of its hosts
            outcomes[host] = Outcome(first.log, first.exit_code)
    return outcomes


def _outcome(host: str, answer: Answer[ProbeReply]) -> Outcome:
    if answer.reply is None:
        return Outcome(fault=answer.findings[0])
    if answer.reply["busy"]:
        return Outcome(fault=busy(host, "another check"))
    return Outcome(answer.reply["log"], answer.reply["exit_code"])
