"""Tells a main thread that spins from one that computes. Both burn CPU, and show one stack."""

from __future__ import annotations

import dis
import sys
import threading
import time
from types import CodeType

from . import stacks

_BURST = 0.5  # seconds
_LOOK_EVERY = 0.01  # seconds
# The instructions that compute nothing, by the start of their names in any version of Python.
_IDLE = (
    *("LOAD_", "JUMP", "POP_", "NOP", "NOT_TAKEN", "EXTENDED_ARG"),
    *("COMPARE_OP", "IS_OP", "CONTAINS_OP", "TO_BOOL", "UNARY_NOT"),
)


def spots() -> int:
    """At how many instructions the main thread is seen within half a second."""
    seen = set()
    deadline = time.monotonic() + _BURST
    while time.monotonic() < deadline:
        seen.add(main_spot())
        time.sleep(_LOOK_EVERY)
    return len(seen)


def main_spot() -> tuple[CodeType, int]:
    """Its innermost code, and the offset of the instruction there."""
    frame = stacks.current_frames().get(threading.main_thread().ident or 0) or sys._getframe()
    return frame.f_code, frame.f_lasti


def is_in_empty_loop(code: CodeType, offset: int) -> bool:
    """As in `while not self.done: pass`."""
    instructions = list(dis.get_instructions(code))
    for jump in instructions:
        if "JUMP" in jump.opname and jump.argval <= offset <= jump.offset:
            loop = [each for each in instructions if jump.argval <= each.offset <= jump.offset]
            return all(each.opname.startswith(_IDLE) for each in loop)
    return False
