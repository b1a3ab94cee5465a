"""Reads and shortens Python stacks."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from .protocol import Frame, RankInspection

_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3[.\d]*t?/|^<(?!string>)")
# The calls in these files wait for other ranks, also where no flight recorder tells of it.
_WAITS_FOR_PEERS = (
    "torch/distributed/distributed_c10d.py",
    "torch/distributed/rendezvous.py",
    "torch/distributed/elastic/utils/store.py",
)
_INNERMOST_KEPT = 6
_OWN_KEPT = 10

Lines = tuple[tuple[str, int], ...]


def main_frames(seen: RankInspection) -> list[Frame]:
    if not seen["stacks"]:
        return []
    return seen["stacks"][0]["frames"]


def lines_of(frames: list[Frame]) -> Lines:
    """Equal for like stacks, even if the hosts keep their code in different folders."""
    return tuple([(frame["function"], frame["line"]) for frame in frames])


def call_to_peers(frames: list[Frame]) -> str | None:
    """The function of torch.distributed that the stack ends in, as the script called it."""
    name = None
    for frame in reversed(frames):
        if not frame["file"].endswith(_WAITS_FOR_PEERS):
            break
        name = frame["function"]
    return name


def place_of(frames: list[Frame]) -> str:
    """The innermost line of the script's own code, or else of any. Empty without frames."""
    own = [frame for frame in frames if _is_own(frame)] or frames
    return _briefly(own[-1]) if own else ""


def in_one_line(frames: list[Frame]) -> str:
    """The outermost first. Of the libraries' frames it has only the innermost."""
    own = [frame for frame in frames[:-1] if _is_own(frame)]
    return " > ".join(map(_briefly, own[-3:] + frames[-1:]))


def listing_of(frames: list[Frame]) -> list[str]:
    """A deep stack keeps its innermost frames and the script's own."""
    outer = range(len(frames) - _INNERMOST_KEPT)
    own = [depth for depth in outer if _is_own(frames[depth])]
    left_out = set(outer) - set(own[-_OWN_KEPT:])
    lines = []
    for depth, frame in enumerate(frames):
        if depth not in left_out:
            lines.append(f"{frame['file']}:{frame['line']} in {frame['function']}")
        elif depth - 1 not in left_out:
            lines.append("...")
    return lines


def _is_own(frame: Frame) -> bool:
    return not _LIBRARY.search(frame["file"])


def _briefly(frame: Frame) -> str:
    return f"{PurePosixPath(frame['file']).name}:{frame['line']} in {frame['function']}"
