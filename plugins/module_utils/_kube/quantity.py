"""Kubernetes quantities, such as 500m and 512Gi."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from .._common.findings import FleetError

_QUANTITY = re.compile(
    r"(?P<number>\+?(?:\d+\.?\d*|\.\d+))(?:(?P<exponent>[eE][+-]?\d+)|(?P<unit>[KMGTPE]i|[numkMGTPE]))?"
)
_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate("num kMGTPE", -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def amount(quantity: object, name: str = "A resource") -> Decimal:
    parts = _QUANTITY.fullmatch(str(quantity))
    if not parts:
        raise FleetError(
            "bad_option",
            f"{name} is {quantity!r}, which is no Kubernetes quantity.",
            "Write it as 8, 500m or 512Gi.",
        )
    return Decimal(parts["number"] + (parts["exponent"] or "")) * _UNITS.get(parts["unit"], 1)


@lru_cache(maxsize=4096)
def milli(quantity: str | float) -> int:
    """In thousandths, rounded up: whole numbers, for sums over many pods."""
    return math.ceil(amount(quantity) * 1000)


def in_milli(resources: Mapping[str, Any] | None) -> dict[str, int]:
    return {name: milli(value) for name, value in (resources or {}).items()}


def shown(thousandths: int) -> str:
    if thousandths % 1000:
        return f"{thousandths}m"
    whole = thousandths // 1000
    units = [unit for unit in ("Ti", "Gi", "Mi") if whole and not whole % _UNITS[unit]]
    return f"{whole // _UNITS[units[0]]}{units[0]}" if units else str(whole)


def checked(quantity: object, name: str) -> str:
    """The quantity as a manifest wants it."""
    amount(quantity, name)
    return str(quantity)
