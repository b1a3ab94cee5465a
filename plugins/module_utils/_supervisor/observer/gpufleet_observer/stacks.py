"""Python stacks, bounded in size. They hold names and line numbers, and no values or source."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from types import FrameType
from typing import TYPE_CHECKING

from . import collector

if TYPE_CHECKING:  # a rank has only this package
    from ...hangs.protocol import Frame, Stack

MAIN_THREAD = "MainThread"

_MOST_THREADS = 8
_OUTERMOST_FRAMES = 16
_INNERMOST_FRAMES = 48
_LONGEST_NAME = 200  # characters
# Where a thread of a pool, a queue or an event loop waits for work: the file and the function.
_IDLE = {("threading.py", "wait"), ("selectors.py", "select"), ("thread.py", "_worker")}


def current_frames() -> dict[int, FrameType]:
    """The innermost of each thread. Python 3.11 can deadlock if it collects garbage meanwhile."""
    if sys.version_info[:2] != (3, 11):
        return sys._current_frames()
    with collector.paused():
        return sys._current_frames()


def of_other_threads() -> list[Stack]:
    """Of all but the caller's. Autograd's threads show while they run Python."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    innermost = current_frames()
    del innermost[threading.get_ident()]
    main = _frames_to(innermost.pop(threading.main_thread().ident or 0, None))
    others: list[Stack] = []
    for ident, frame in innermost.items():
        others.append({"thread": names.get(ident, ""), "frames": _frames_to(frame)})
    return bounded(main, others)


def bounded(main: list[Frame], others: list[Stack]) -> list[Stack]:
    """The main thread's, and then each other that says something new."""
    kept: list[Stack] = [{"thread": MAIN_THREAD, "frames": _shortened(main)}]
    for stack in others:
        frames = _shortened(stack["frames"])
        is_new = all(frames != earlier["frames"] for earlier in kept)
        if frames and is_new and not _is_idle(frames[-1]):
            kept.append({"thread": stack["thread"][:_LONGEST_NAME], "frames": frames})
    return kept[:_MOST_THREADS]


def frame_at(file: str, line: int, function: str) -> Frame:
    return {"file": file[-_LONGEST_NAME:], "line": line, "function": function[:_LONGEST_NAME]}


def _frames_to(innermost: FrameType | None) -> list[Frame]:
    if innermost is None:
        return []
    frames = []
    for frame, line in traceback.walk_stack(innermost):
        frames.append(frame_at(frame.f_code.co_filename, line or 0, frame.f_code.co_name))
    return frames[::-1]


def _shortened(frames: list[Frame]) -> list[Frame]:
    if len(frames) <= _OUTERMOST_FRAMES + _INNERMOST_FRAMES:
        return frames
    return frames[:_OUTERMOST_FRAMES] + frames[-_INNERMOST_FRAMES:]


def _is_idle(innermost: Frame) -> bool:
    return (os.path.basename(innermost["file"]), innermost["function"]) in _IDLE
