"""Which RDMA ports carry training traffic. Healthy hosts also have storage ports, and unused ports that are down."""

from __future__ import annotations

from collections import Counter, defaultdict

from .._common.findings import Json

_PORTS_OF_A_CARD = 2
_DOWN_PORT_GBIT = (
    50  # what a port that is down weighs: a dead fabric must still outweigh a live storage port
)


def is_active(port: Json) -> bool:
    return port["state"] in ("ACTIVE", "ACTIVE_DEFER")


def is_named(port: Json, names: list[str]) -> bool:
    return port["name"] in names or f"{port['name']}:{port['port']}" in names


def fabric_ports(ports: list[Json], gpus: int) -> list[Json]:
    """The ports of the kind that has the most bandwidth in all. docs/health.md states the rules.

    A port that is slow or down is still of its kind, so it is judged and not left out.
    """
    # GPUDirect wants adapter and GPU behind one PCIe switch, so a host that is built so shows its intent.
    beside_gpus = [port for port in ports if port.get("gpu_distance") in ("PIX", "PXB")]
    kinds = defaultdict(list)
    for port in beside_gpus or ports:
        kinds[
            port["link_layer"], None if beside_gpus else port["board_id"] or port["model"]
        ].append(port)
    alike = max(kinds.values(), key=_bandwidth, default=[])
    active = [port for port in alike if is_active(port)]
    if not _bandwidth(alike) or len(active) >= gpus:
        fastest = [
            port
            for port in active
            if port["rate_gbit"] == max(each["rate_gbit"] or 0 for each in active)
        ]
        return fastest if 0 < gpus <= len(fastest) else active
    live_ports = Counter(port["card"] for port in active if port["card"])
    second_ports_unused = max(live_ports.values(), default=0) == 1
    return [
        port
        for port in alike
        if is_active(port) or not (second_ports_unused and port["card"] in live_ports)
    ]


def _bandwidth(ports: list[Json]) -> float:
    live = sum(port["rate_gbit"] or 0 for port in ports if is_active(port))
    if not live and len(ports) <= _PORTS_OF_A_CARD:
        return 0  # a card that was never cabled
    # An Ethernet port says no more of a pulled cable than of never having had one.
    telling = [
        port
        for port in ports
        if port["link_layer"] == "InfiniBand" or port.get("gpu_distance") in ("PIX", "PXB")
    ]
    return float(live + _DOWN_PORT_GBIT * sum(not is_active(port) for port in telling))
