"""Faults that the lab foresees, and how the user hears of them."""

import sys
from collections.abc import Callable


class LabError(Exception):
    """A fault that is shown as one message, without a traceback."""


class KubeletError(LabError):
    """The lab can do without them."""


def say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def exit_code_of(action: Callable[[], int | None]) -> int:
    try:
        return action() or 0
    except (LabError, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
