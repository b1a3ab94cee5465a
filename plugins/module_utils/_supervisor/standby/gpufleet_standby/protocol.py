"""What the keeper, a standby torchrun and its standby ranks say to each other."""

from __future__ import annotations

from typing import TypedDict

ORDERS_VARIABLE = "GPUFLEET_STANDBY"  # holds a standby rank's Orders, and marks it as one
PROBE = "probe"  # in place of Orders: only exit with PROBE_ANSWER
PROBE_ANSWER = 97

READY = b"R"  # from a rank that has imported what it can
ACCEPTED = b"A"  # from a rank that goes on to its script

# These are not known before the launch. A rank lacks them while it waits, and an import that asks
# for one is left to the script. If any other variable has changed, the rank is not used.
LATE_VARIABLES = (
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCHELASTIC_ERROR_FILE",
    "GPUFLEET_ATTEMPT",
    "GPUFLEET_COUNTERS",
    "GPUFLEET_STEP_ELSEWHERE",
)


class RankCommand(TypedDict):
    """How torchrun starts a rank."""

    args: list[str]
    env: dict[str, str]


class Preparation(TypedDict):
    """The first line on a standby torchrun's stdin."""

    bundle: str  # the path of the archive, or folder, that has this package
    folder: str  # within it, that of our sitecustomize
    ranks: list[RankCommand]  # as the next attempt is expected to start them


class Go(TypedDict):
    """The second line."""

    command: list[str]
    env: dict[str, str]
    chdir: str
    log: str
    master: tuple[str, int] | None  # its address and port; None on the master itself


class Orders(TypedDict):
    """What a standby rank is started with."""

    channel: int  # the descriptor of its socket to torchrun
    bundle: int  # the descriptor through which it imports this package
    local_rank: str  # LOCAL_RANK itself would make it look like a rank that is running
    python_path: str | None  # the rank's own
    most_imports: int | None  # of the script's first imports; None for all
    room: str  # padding, so that the rank's real environment fits where this one is


class Takeover(TypedDict):
    """Asks a standby rank to become a rank. The rank's stdout and stderr come with it."""

    env: dict[str, str]
    chdir: str
