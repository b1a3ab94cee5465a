"""What the probe is told on each node."""

from __future__ import annotations

import re

from ...module_utils._gpu.hardware import Port
from ...module_utils._gpu.ports import full_name
from ...module_utils._nccl.probe.settings import Backend, HostPort, ProbeSettings
from .options import HOSTS_PLACEHOLDER, RANKS_PLACEHOLDER, LaunchOptions, NcclOptions
from .outcome import Target, Trial

DEFAULT_IMAGE = "nvcr.io/nvidia/pytorch:25.06-py3"

# NVIDIA's images gained Blackwell and lost the cards before Turing in the same release.
_IMAGE_BEFORE_TURING = "nvcr.io/nvidia/pytorch:24.10-py3"
_MODELS_BEFORE_TURING = re.compile(r"G?[MPV]\d|TITAN-[VX]|GTX-(9|10|TITAN)")
_VERBS_LINK_LAYERS = ("InfiniBand", "Ethernet")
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
        hcas=_named_ports(target, options),
        host_fabric=[_host_port(port) for port in target.ports],
        interface=options["interface"],
        attached=bool(options["network_attachment"]),
        gdr_level=options["gdr_level"],
        gid_index=options["gid_index"],
        ring=_wants_ring(trial, options),
        multi_node_nvlink=options["require"] == "any",  # it would carry what must prove RDMA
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


def default_image_for(model: str) -> str:
    """NVIDIA's PyTorch image for GPUs of this model, as H100."""
    if _MODELS_BEFORE_TURING.match(model):
        return _IMAGE_BEFORE_TURING
    return DEFAULT_IMAGE


def image_for(target: Target, options: LaunchOptions) -> str:
    """The option, unless it is the default and that cannot run on the host's GPUs."""
    if options["image"] == DEFAULT_IMAGE:
        return default_image_for(target.model)
    return options["image"]


def _named_ports(target: Target, options: NcclOptions) -> list[str] | None:
    """What the task says of adapters wins over what the inventory says of the host."""
    if options["hcas"]:
        return options["hcas"]
    if target.listed_ports is None or "NCCL_IB_HCA" in options["env"]:
        return None
    return list(target.listed_ports)


def _host_port(port: Port) -> HostPort:
    pci_address = port.get("physical_function") or port.get("pci_address")
    return HostPort(name=full_name(port), pci_address=pci_address)


def _wants_ring(trial: Trial, options: NcclOptions) -> bool:
    """On two nodes a tree reports more than the wire can carry.

    It is decided here for both, as ranks that disagree on the algorithm hang.
    """
    if not options["ring"] or not trial.is_pair:
        return False
    return all(_has_only_verbs_ports(target) for target in trial.targets)


def _has_only_verbs_ports(target: Target) -> bool:
    """Any other host may load aws-ofi-nccl, which NCCL_ALGO can crash."""
    for port in target.ports:
        if port["link_layer"] not in _VERBS_LINK_LAYERS or port.get("driver") == "efa":
            return False
    return bool(target.ports)


def _restrict_to_adapter(settings: ProbeSettings, target: Target, hca: str) -> None:
    settings["collectives"] = ["all_reduce"]
    port = _port_of(target, hca)
    if port is None:
        settings["hcas"] = None  # a partner that names its adapters otherwise uses its whole fabric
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
