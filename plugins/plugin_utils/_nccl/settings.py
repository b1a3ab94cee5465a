"""What the probe is told on each node."""

from __future__ import annotations

from ...module_utils._gpu.hardware import Port
from ...module_utils._nccl.probe.settings import Backend, ProbeSettings
from .options import HOSTS_PLACEHOLDER, RANKS_PLACEHOLDER, NcclOptions
from .outcome import Target, Trial

_MIB = 1 << 20
_MAX_MIB: dict[Backend, int] = {"nccl": 1024, "gloo": 4}
_ITERATIONS: dict[Backend, int] = {"nccl": 10, "gloo": 2}


def probe_settings(
    options: NcclOptions, trial: Trial, node_rank: int, master_address: str, master_port: int
) -> ProbeSettings:
    """As a pod needs them. The ssh launcher changes what differs on a host."""
    backend = options["backend"]
    target = trial.targets[node_rank]
    max_mib = options["max_message_mib"]
    if max_mib is None:
        max_mib = _MAX_MIB[backend]
    settings = ProbeSettings(
        backend=backend,
        collectives=["all_reduce", "all_gather", "reduce_scatter"],
        max_bytes=max_mib * _MIB,
        iterations=_ITERATIONS[backend],
        command=_command(options, trial),
        hcas=options["hcas"],
        interface=options["interface"],
        attached=bool(options["network_attachment"]),
        gdr_level=options["gdr_level"],
        gid_index=options["gid_index"],
        nodes=len(trial.targets),
        node_rank=node_rank,
        ranks=target.ranks,
        first_gpu=0,
        master_address=master_address,
        master_port=master_port,
        torchrun=None,
        patience=options["timeout"] + options["pull_timeout"],  # a peer may still be pulling
        deadline=None,
    )
    if trial.hca:
        _restrict_to_adapter(settings, target, trial.hca)
    return settings


def _restrict_to_adapter(settings: ProbeSettings, target: Target, hca: str) -> None:
    settings["collectives"] = ["all_reduce"]
    port = _port_of(target, hca)
    if port is None:
        settings["hcas"] = None  # a partner that names its adapters otherwise uses them all
        return
    settings["hcas"] = [hca]
    if port["nearest_gpus"]:
        settings["first_gpu"] = port["nearest_gpus"][0]


def _port_of(target: Target, hca: str) -> Port | None:
    name, _colon, _number = hca.partition(":")
    for port in target.ports:
        if port["name"] == name:
            return port
    return None


def _command(options: NcclOptions, trial: Trial) -> list[str]:
    """The user's command with its placeholders filled in; empty if there is none."""
    if not options["command"]:
        return []
    hosts = ",".join(f"{target.address}:{target.ranks}" for target in trial.targets)
    ranks = str(sum(target.ranks for target in trial.targets))
    words = []
    for word in options["command"]:
        words.append(word.replace(HOSTS_PLACEHOLDER, hosts).replace(RANKS_PLACEHOLDER, ranks))
    return words
