"""Kubernetes quantities, such as 500m and 512Gi.

`checked` and `shown` work anywhere. The others need the client, as an Api does.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

from .._common.findings import FleetError

MILLI = 1000  # thousandths in one GPU, CPU or byte

# The client's parser also takes 1K, "1 Gi", NaN and -1, which no resource may be.
_NUMBER = r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)"
_SUFFIX = r"[eE][+-]?[0-9]+|[KMGTPE]i|[numkMGTPE]"
_QUANTITY = re.compile(f"{_NUMBER}({_SUFFIX})?")

_SHOWN_UNITS = {"Ti": 2**40, "Gi": 2**30, "Mi": 2**20}


def checked(quantity: object, name: str) -> str:
    """The quantity as a manifest wants it. Raises FleetError, with `name`, if it is none."""
    text = str(quantity)
    if not _QUANTITY.fullmatch(text):
        message = f"{name} is {quantity!r}, which is no Kubernetes quantity."
        raise FleetError("bad_option", message, "Write it as 8, 500m or 512Gi.")
    return text


def amount(quantity: object, name: str = "A resource") -> Decimal:
    """The exact value. Raises as `checked` does."""
    from kubernetes.utils import parse_quantity  # late, as in config.py

    return Decimal(parse_quantity(checked(quantity, name)))


@lru_cache(maxsize=4096)  # a cluster's pods ask for the same few amounts
def milli(quantity: str | float) -> int:
    """In thousandths, rounded up: whole numbers, for sums over many pods."""
    return math.ceil(amount(quantity) * MILLI)


def in_milli(resources: Mapping[str, str | float] | None) -> dict[str, int]:
    if not resources:
        return {}
    return {name: milli(quantity) for name, quantity in resources.items()}


def shown(thousandths: int) -> str:
    """As a quantity, in the largest unit that loses nothing."""
    if thousandths % MILLI:
        return f"{thousandths}m"
    whole = thousandths // MILLI
    for unit, size in _SHOWN_UNITS.items():
        if whole and whole % size == 0:
            return f"{whole // size}{unit}"
    return str(whole)
