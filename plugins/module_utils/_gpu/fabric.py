"""Which RDMA ports carry training traffic. docs/health.md states the rules.

Healthy hosts also have storage ports, and unused ports that are down. So the ports are sorted into
kinds, the kind with the most bandwidth is taken, and its unused ports are left out.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from .hardware import Port

AnyPort = TypeVar("AnyPort", bound=Port)

_ACTIVE_STATES = ("ACTIVE", "ACTIVE_DEFER")
_BEHIND_ONE_SWITCH = ("PIX", "PXB")  # nvidia-smi's distances that do not cross the CPU
_PORTS_OF_A_CARD = 2
# What a port that is down weighs: a dead fabric must still outweigh a live storage port.
_DOWN_PORT_GBIT = 50


def is_active(port: Port) -> bool:
    return port["state"] in _ACTIVE_STATES


def full_name(port: Port) -> str:
    """As mlx5_0:1."""
    return f"{port['name']}:{port['port']}"


def is_named(port: Port, names: list[str]) -> bool:
    """A name may be the port's, as mlx5_0:1, or its device's, as mlx5_0."""
    return port["name"] in names or full_name(port) in names


def best_rate_gbit(ports: Iterable[Port]) -> float:
    """The rate of the fastest active port; 0 if none is active."""
    rates = [port["rate_gbit"] or 0 for port in ports if is_active(port)]
    return max(rates, default=0)


def fabric_ports(ports: Sequence[AnyPort], gpus: int) -> list[AnyPort]:
    """The ports that a host with so many GPUs trains over, in the order given.

    A port that is slow or down stays among them, to be judged, unless it is plainly unused.
    With 0 for `gpus`, they are all the active ports of the best kind.
    """
    best_kind = max(_by_kind(ports), key=_weight_gbit, default=[])
    active = [port for port in best_kind if is_active(port)]

    is_unused = _weight_gbit(best_kind) == 0
    each_gpu_has_a_port = len(active) >= gpus
    if is_unused or each_gpu_has_a_port:
        return _without_slower_spares(active, gpus)
    return _without_unused_second_ports(best_kind)


def _by_kind(ports: Sequence[AnyPort]) -> list[list[AnyPort]]:
    """Groups the ports that could form one fabric."""
    kinds: dict[object, list[AnyPort]] = defaultdict(list)
    # GPUDirect wants adapter and GPU behind one PCIe switch. A host that is built so shows which
    # adapters are for training, whatever their boards.
    beside_gpus = [port for port in ports if _is_beside_a_gpu(port)]
    if beside_gpus:
        for port in beside_gpus:
            kinds[port["link_layer"]].append(port)
    else:
        for port in ports:
            board = port["board_id"] or port["model"]
            kinds[port["link_layer"], board].append(port)
    return list(kinds.values())


def _weight_gbit(kind: Sequence[Port]) -> float:
    """The bandwidth that these ports have, and some for each that seems to have lost its own."""
    live: float = 0
    lost = 0
    for port in kind:
        if is_active(port):
            live += port["rate_gbit"] or 0
        elif _should_be_active(port):
            lost += _DOWN_PORT_GBIT

    if live == 0 and len(kind) <= _PORTS_OF_A_CARD:
        return 0  # a card that was never cabled
    return live + lost


def _should_be_active(port: Port) -> bool:
    """An Ethernet port says no more of a pulled cable than of never having had one."""
    return port["link_layer"] == "InfiniBand" or _is_beside_a_gpu(port)


def _is_beside_a_gpu(port: Port) -> bool:
    return port.get("gpu_distance") in _BEHIND_ONE_SWITCH


def _without_slower_spares(active: list[AnyPort], gpus: int) -> list[AnyPort]:
    """If every GPU has a port at the full rate, the slower ones serve something else."""
    full_rate = best_rate_gbit(active)
    fastest = [port for port in active if port["rate_gbit"] == full_rate]
    if 0 < gpus <= len(fastest):
        return fastest
    return active


def _without_unused_second_ports(kind: list[AnyPort]) -> list[AnyPort]:
    """If no card uses both its ports, one that is down beside an active one was never cabled."""
    active_by_card: Counter[str] = Counter()
    for port in kind:
        if is_active(port) and port["card"]:
            active_by_card[port["card"]] += 1
    if any(active > 1 for active in active_by_card.values()):
        return kind

    used = []
    for port in kind:
        if is_active(port) or port["card"] not in active_by_card:
            used.append(port)
    return used
