"""The burn, as the NCCL check's launchers run it."""

from __future__ import annotations

from ...module_utils._burn.on_host import run_burn
from ...module_utils._burn.settings import BurnSettings
from ...module_utils._common.module import Request, request
from ...module_utils._nccl.on_host import ProbeReply
from .._common.bundle import bundle
from .._nccl.outcome import Trial
from .options import BurnOptions
from .survey import PROBE_MODULE, Load


class BurnProgram:
    """A Program for the hosts that burn at once. Each of its trials has one host."""

    name = "burn"
    module = PROBE_MODULE
    has_rendezvous = False

    def __init__(self, options: BurnOptions, loads: dict[str, Load]) -> None:
        self._options = options
        self._loads = loads
        self._places = {host: place for place, host in enumerate(loads)}
        self.code = bundle("_burn.main")

    def pod_settings(
        self, trial: Trial, master_address: str, *, on_host_network: bool
    ) -> list[BurnSettings]:
        return [self._settings(host) for host in trial.hosts]

    def requests(self, trial: Trial) -> dict[str, Request[ProbeReply]]:
        options = self._options
        (host,) = trial.hosts
        settings = self._settings(host)
        settings["nvidia_smi"] = self._loads[host].nvidia_smi
        settings["torchrun"] = options["torchrun"]
        settings["deadline"] = options["seconds"] + options["timeout"]
        env = {name: str(value) for name, value in options["env"].items()}
        return {host: request(run_burn, program=self.code, settings=settings, env=env)}

    def _settings(self, host: str) -> BurnSettings:
        """As a pod needs them."""
        gpus = None
        if self._options["device"] == "cuda":
            gpus = [str(gpu["uuid"]) for gpu in self._loads[host].idle]
        return BurnSettings(
            device=self._options["device"],
            seconds=self._options["seconds"],
            gpus=gpus,
            nvidia_smi=None,
            torchrun=None,
            hosts=len(self._loads),
            place=self._places[host],
            deadline=None,
        )
