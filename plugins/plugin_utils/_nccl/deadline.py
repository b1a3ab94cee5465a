"""A time by which the burn, RDMA and NCCL checks must have left their hosts.

No launch is cut short for it, as a probe that runs out of time counts against its hosts. One that
might not end in time is not started.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...module_utils._common.findings import FleetError

_DEADLINE: ContextVar[float] = ContextVar("deadline", default=math.inf)


@contextmanager
def deadline_in(seconds: float) -> Iterator[None]:
    """Holds for every check that runs within."""
    token = _DEADLINE.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def require_time_for(seconds: float) -> float:
    """Returns the seconds to spare after so many. Raises FleetError if there are none."""
    to_spare = _DEADLINE.get() - time.monotonic() - seconds
    if to_spare < 0:
        raise out_of_time(f"its next round may take {seconds:.0f} s")
    return to_spare


def out_of_time(reason: str) -> FleetError:
    message = f"The check did not fit in the budget: {reason}."
    return FleetError("sweep_out_of_time", message, "Raise budget, or lower the check's timeout.")
