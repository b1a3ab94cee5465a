"""Fleet-wide jobs on scripted hosts. Each sets up its fleet, and returns the work to measure.

The work fails if its answer is wrong.
"""

from collections.abc import Callable

Work = Callable[[], None]
