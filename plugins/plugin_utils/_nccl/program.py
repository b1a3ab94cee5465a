"""The NCCL probe, as the launchers run it."""

from __future__ import annotations

import secrets

from ...module_utils._common.module import Request, request
from ...module_utils._common.network import SPARE_PORTS
from ...module_utils._nccl.on_host import ProbeReply, run_probe
from ...module_utils._nccl.probe.settings import ProbeSettings
from .._common.bundle import bundle
from .options import NcclOptions
from .outcome import Trial
from .settings import probe_settings
from .ssh_launcher import PROBE_MODULE

_MASTER_PORT = 29500


class NcclProbe:
    """A Program."""

    name = "nccl"
    module = PROBE_MODULE
    has_rendezvous = True

    def __init__(self, options: NcclOptions) -> None:
        self._options = options
        self.code = bundle("_nccl.probe.main")

    def pod_settings(
        self, trial: Trial, master_address: str, *, on_host_network: bool
    ) -> list[ProbeSettings]:
        port = _MASTER_PORT
        if on_host_network:
            port = self._port_on_a_host()  # others may have 29500
        return [
            probe_settings(self._options, trial, node_rank, master_address, port)
            for node_rank in range(len(trial.targets))
        ]

    def requests(self, trial: Trial) -> dict[str, Request[ProbeReply]]:
        options = self._options
        master_address = trial.targets[0].address
        master_port = self._port_on_a_host()
        env = {name: str(value) for name, value in options["env"].items()}
        if options["nccl_topo_file"]:
            env.setdefault("NCCL_TOPO_FILE", options["nccl_topo_file"])
        hosts = trial.hosts
        if options["command"]:
            hosts = hosts[:1]  # it starts its own ranks on the others

        requests = {}
        for node_rank, host in enumerate(hosts):
            settings = probe_settings(options, trial, node_rank, master_address, master_port)
            settings["torchrun"] = options["torchrun"]
            settings["deadline"] = options["timeout"]
            settings["attached"] = False
            requests[host] = request(run_probe, program=self.code, settings=settings, env=env)
        return requests

    def _port_on_a_host(self) -> int:
        return self._options["master_port"] or secrets.choice(SPARE_PORTS)
