"""Which RDMA ports carry training traffic. Healthy hosts also have storage ports, and unused ports that are down."""

from __future__ import annotations

from collections import Counter

from .._common.findings import Json

_DOWN_PORT_GBIT = 50  # what a port that is down weighs: a dead fabric must still outweigh a live storage port


def is_active(port: Json) -> bool:
    return port["state"] in ("ACTIVE", "ACTIVE_DEFER")


def is_named(port: Json, names: list[str]) -> bool:
    return port["name"] in names or f"{port['name']}:{port['port']}" in names


def fabric_ports(ports: list[Json], gpus: int) -> list[Json]:
    """The ports of the kind (link layer and board) that has the most bandwidth in all.

    A port that is slow or down is still of its kind, so it is judged and not left out.
    """
    usable = [port for port in ports if is_active(port) or _may_be_cabled(port)]
    # GPUDirect wants adapter and GPU behind one PCIe switch, so a host that is built so shows its intent.
    candidates = [port for port in usable if port.get("gpu_distance") in ("PIX", "PXB")] or usable
    weights: Counter[tuple[bool, str]] = Counter()
    for port in candidates:
        weights[_kind(port)] += (port["rate_gbit"] or 0) if is_active(port) else _DOWN_PORT_GBIT
    widest = max(weights, key=lambda kind: (weights[kind], kind), default=None)
    alike = [port for port in candidates if _kind(port) == widest]
    active = [port for port in alike if is_active(port)]
    if len(active) >= gpus or not (active or len(alike) > 2 or any(map(_is_infiniband, alike))):
        return active
    cards_in_use = {port["card"] for port in active} - {None}
    return [port for port in alike if is_active(port) or port["card"] not in cards_in_use]


def _may_be_cabled(port: Json) -> bool:
    return _is_infiniband(port) or port["physical_state"] != "Disabled"


def _is_infiniband(port: Json) -> bool:
    return bool(port["link_layer"] == "InfiniBand")


def _kind(port: Json) -> tuple[bool, str]:
    return _is_infiniband(port), port["board_id"] or port["model"] or ""
