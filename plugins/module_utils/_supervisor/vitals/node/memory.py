"""What the agent knows of its host's health in one attempt, and leaves for the next agent."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from ...._common import state
from ...._common.findings import FindingDict, FleetError
from ...._gpu.hardware import Gpu, Port
from ...._gpu.smi_links import Nearness
from ..protocol import Impact

FORMAT = 1


class Problem(TypedDict):
    subject: str  # the same for as long as it is the same problem
    finding: FindingDict
    impact: Impact  # if the run uses what has failed
    gpu: str | None  # the PCI address of the GPU that has it
    since: float  # when it was first seen, by time.monotonic(), which all processes share


class Memory(TypedDict):
    """Each value is written by one source, which replaces it whole. None is not yet known."""

    # The host at the attempt's start.
    last_record: int | None  # the number of the kernel log's last one
    gpus: list[Gpu] | None
    ports: list[Port] | None
    nearness: dict[str, Nearness] | None  # of each adapter to the GPUs
    tolerated: dict[str, list[str]]  # by source, the subjects of its problems that still last

    used_gpus: list[str]  # the addresses of those on which the attempt has been seen
    all_ranks_seen: bool  # on a GPU, while training, so that the other GPUs are not the run's
    problems: dict[str, list[Problem]]  # by source


def recall(path: Path) -> Memory:
    """Begins anew if the file is missing or damaged."""
    with suppress(OSError, FleetError):
        stored = state.load(path, FORMAT, Memory)
        if stored:
            return stored
    return Memory(
        last_record=None,
        gpus=None,
        ports=None,
        nearness=None,
        tolerated={},
        used_gpus=[],
        all_ranks_seen=False,
        problems={},
    )
