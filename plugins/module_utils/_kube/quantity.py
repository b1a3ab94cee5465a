"""Kubernetes quantities, such as 500m and 512Gi."""

from __future__ import annotations

import re
from decimal import Decimal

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
            "bad_option", f"{name} is {quantity!r}, which is no Kubernetes quantity.", "Write it as 8, 500m or 512Gi."
        )
    return Decimal(parts["number"] + (parts["exponent"] or "")) * _UNITS.get(parts["unit"], 1)


def checked(quantity: object, name: str) -> str:
    """The quantity as a manifest wants it."""
    amount(quantity, name)
    return str(quantity)
