"""Keeps Python's garbage collector from taking a quarter of a large run's processor time.

Each host has a call under way, made of many objects that end with its reply. By default the
collector runs after 700 new ones, so it would walk them again and again, and find no garbage.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_A_HOST = 100


@contextmanager
def collected_for(host_count: int) -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], _OBJECTS_A_HOST * host_count))
    try:
        yield
    finally:
        gc.set_threshold(*before)
