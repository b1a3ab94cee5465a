"""How fast a probe must be. docs/nccl.md gives the reasons for the figures."""

from __future__ import annotations

import statistics
from collections.abc import Collection

from ...module_utils._common.findings import Json
from ...module_utils._gpu.fabric import is_active
from .outcome import Target

SHARE_OF_LINE_RATE = 0.6
PCIE_GBIT = 64  # what a ring can count on between GPUs that have no NVLink
_FULL_SPEED_MIB = 256  # smaller messages do not fill the links
_OUTLIER_RATIO = {"nccl": 0.8, "gloo": 0.1}  # gloo shares its CPUs with everything else
_HOSTS_FOR_A_MEDIAN = 8


def derived_floor(target: Target, ports_used: list[Json], options: Json) -> float | None:
    """From the host's own link rates. `ports_used` are those that the probe saw."""
    too_small = (options["max_message_mib"] or _FULL_SPEED_MIB) < _FULL_SPEED_MIB
    if (
        options["backend"] != "nccl"
        or options["require"] == "any"
        or options["command"]
        or too_small
    ):
        return None
    ports = ports_used or target.ports
    # At the best port's rate, or a port that came up slow would excuse itself. A rank drives one port.
    gbit = max((port["rate_gbit"] or 0 for port in ports if is_active(port)), default=0) * min(
        len(ports), target.ranks
    )
    if not target.has_nvlink:
        gbit = min(gbit, PCIE_GBIT)
    return SHARE_OF_LINE_RATE * gbit / 8 or None


def usual(bandwidths: Collection[float]) -> float:
    """What like hosts reach. Among few, one slow host and its partners can be the majority, so the best stands in."""
    return (
        statistics.median(bandwidths)
        if len(bandwidths) >= _HOSTS_FOR_A_MEDIAN
        else max(bandwidths, default=0)
    )


def outlier_ratio(options: Json) -> float:
    return float(
        _OUTLIER_RATIO[options["backend"]]
        if options["outlier_ratio"] is None
        else options["outlier_ratio"]
    )
