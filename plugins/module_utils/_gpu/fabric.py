"""Which RDMA ports carry training traffic. Healthy hosts also have storage ports, and unused ports that are down."""

from __future__ import annotations

from collections import Counter

from .._common.findings import Json


def is_active(port: Json) -> bool:
    return port["state"] in ("ACTIVE", "ACTIVE_DEFER")


def active_fabric_ports(ports: list[Json]) -> list[Json]:
    """The active ports of the kind (link layer and board) that has the most bandwidth in all.

    A port that came up slow is still of its kind, so it is judged and not left out.
    """
    active = [port for port in ports if is_active(port)]
    bandwidth: Counter[tuple[bool, str]] = Counter()
    for port in active:
        bandwidth[_kind(port)] += port["rate_gbit"] or 0
    widest = max(bandwidth, key=lambda kind: (bandwidth[kind], kind), default=None)
    return [port for port in active if _kind(port) == widest]


def _kind(port: Json) -> tuple[bool, str]:
    return port["link_layer"] == "InfiniBand", port["board_id"] or port["model"] or ""
