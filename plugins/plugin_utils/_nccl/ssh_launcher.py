"""Runs probes with torchrun straight on the hosts."""

from __future__ import annotations

import secrets

from ...module_utils._common.findings import Json
from ...module_utils._common.module import request
from ...module_utils._common.network import SPARE_PORTS
from ...module_utils._nccl.on_host import run_probe
from .._common.fleet import Fleet, findings_of
from .eligibility import busy
from .outcome import Outcome, Trial
from .settings import probe_settings

_SPARE = 20  # seconds for a host to report that its probe ran out of time


class SshLauncher:
    def __init__(self, fleet: Fleet, program: str, options: Json) -> None:
        self._fleet, self._program, self._options = fleet, program, options

    def __call__(self, trials: list[Trial]) -> list[dict[str, Outcome]]:
        requests = {
            host: asked for trial in trials for host, asked in self._requests(trial).items()
        }
        # A fork for each, as the ranks wait for each other.
        results = self._fleet.run_module(
            "gpufleet.ops._nccl_probe",
            requests,
            forks=len(requests),
            timeout=self._options["timeout"] + _SPARE,
        )
        return [self._outcomes(trial, results) for trial in trials]

    def _requests(self, trial: Trial) -> dict[str, Json]:
        options, port = self._options, self._options["master_port"] or secrets.choice(SPARE_PORTS)
        env = {name: str(value) for name, value in options["env"].items()}
        on_host = {
            "torchrun": options["torchrun"],
            "deadline": options["timeout"],
            "attached": False,
        }
        return {
            host: request(
                run_probe,
                program=self._program,
                settings={
                    **probe_settings(options, trial, rank, trial.targets[0].address, port),
                    **on_host,
                },
                env=env,
            ).as_options()
            # A user's command starts its own ranks on the other hosts.
            for rank, host in enumerate(trial.hosts[:1] if options["command"] else trial.hosts)
        }

    def _outcomes(self, trial: Trial, results: dict[str, Json]) -> dict[str, Outcome]:
        outcomes = {host: _outcome(host, results[host]) for host in trial.hosts if host in results}
        first = outcomes[trial.hosts[0]]
        return {
            host: outcomes.get(host) or Outcome(first.log, first.exit_code) for host in trial.hosts
        }


def _outcome(host: str, result: Json) -> Outcome:
    if result.get("busy"):
        return Outcome(fault=busy(host, "another check"))
    if "log" in result:
        return Outcome(result["log"], result["exit_code"])
    return Outcome(fault=findings_of(host, result)[0])
