"""What an agent tells of its host's health during an attempt. It is part of each Report."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._common.findings import FindingDict

# What a fault means for the attempt.
Impact = Literal[
    "fatal",  # a GPU that the run uses, or may use, has failed
    "port",  # a fabric port has failed, which NCCL may or may not be using
    "none",  # it never ends an attempt
]


class Fault(TypedDict):
    """Something that went wrong in this attempt, and is not over."""

    finding: FindingDict  # names no host, and keeps its words for as long as the fault lasts
    impact: Impact
    age: float  # seconds since it was first seen


class Vitals(TypedDict):
    """Both lists are empty on a host that is well."""

    faults: list[Fault]
    # Sentences on what could slow the host and is no fault of this attempt: a busy CPU, port errors
    # that rise, or a hot GPU, a narrow PCIe link or a slow port that it began with.
    signs: list[str]


def shown_by(vitals: Vitals | None) -> list[str]:
    """All that a host shows, as whole sentences that name no host. The worst is first."""
    if vitals is None:
        return []
    messages = [fault["finding"]["message"] for fault in vitals["faults"]]
    return messages + vitals["signs"]
