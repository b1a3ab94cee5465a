"""The words of checkpoint_dir, and all that it sends between processes or stores.

A *save* is what the script has in the folder at one moment, on all hosts together.
A *part* is the share of a save that one node rank wrote: a list of paths, each with an `Entry`.
A *chunk* is a piece of a file, or a part's list, named by its SHA-256.
A *snapshot* of a save is its parts and their chunks, in the *store* beside the folder.
"""

from __future__ import annotations

from typing import Literal, TypedDict

FORMAT = 1
CHUNK_BYTES = 16 << 20
EMPTY_PART = ""  # the id of a part that has nothing

Kind = Literal["file", "folder", "link"]
# A save waits for all its files to be at rest. It does not wait for a `status` file, which is small
# and rewritten all the time, or for a `log`, which only grows and is never rolled back.
Role = Literal["save", "status", "log"]


class Entry(TypedDict):
    kind: Kind
    role: Role
    size: int
    mode: int
    owner: list[int]  # the user's id and the group's
    mtime_ns: int
    chunks: list[str]
    target: str  # of a link
    written: bool  # by this node rank's script, and not only found on its host or put there by hand


Part = dict[str, Entry]


class Amount(TypedDict):
    files: int
    bytes: int


# What one save writes, by the paths' pattern: "checkpoint-#/model.safetensors".
Shape = dict[str, Amount]


class Save(TypedDict):
    number: int
    parts: list[str]  # by node rank
    holders: list[list[str]]  # for each part, the hosts that have it, each on another disk
    safe: bool  # it would outlive the loss of any one host
    saved_at: float
    step: int | None
    # Saves that differ only in some small file share the number of the first as their generation.
    generation: int
    confirmed: bool  # training went on after it, so the script had finished writing it


class Session(TypedDict):
    """Comes with every request, so that a new connection needs nothing from the last one."""

    folder: str  # as the user gave it
    chdir: str | None
    has_code: bool
    ignored: list[str]  # the done file and the heartbeat file
    host: str
    address: str | None
    nonce: str  # new for each supervisor
    secret: str  # which the hosts show each other


class Endpoint(TypedDict):
    address: str
    port: int


class Unjudged(TypedDict):
    """An attempt that ran on a host, and whose last files no supervisor has seen."""

    attempt_id: str
    hosts: list[str]
    started: float


class Opened(TypedDict):
    path: str
    disk: str  # the same for all hosts that share the folder: the name of one of them
    endpoint: Endpoint
    saves: list[Save]  # as this host last heard of them
    parts: list[str]  # those that it can give whole
    stored: list[str]  # those of them that no write to the folder can spoil
    other_runs: list[str]  # that have used this folder before
    unjudged: Unjudged | None


class Look(TypedDict):
    """One host's folder and ranks. Ages are in seconds."""

    version: str  # changes with every file that a save waits for
    changed: bool  # since the last snapshot
    changed_bytes: int
    status_changed: bool  # the same for the status files
    shape: Shape  # of what was written since the last confirmed save
    written_ago: float | None  # the last write of those
    late_shape: Shape  # of those among them that no step has followed
    largest_file: int  # in bytes
    is_empty: bool  # but for logs and folders
    stepped_ago: float | None  # the last step of the slowest rank here
    steps_at_save: int | None  # how many steps this attempt had taken when the writing began
    unfinished: list[str]  # files that are open for writing, or visibly cut short
    newest_file: str | None
    alive_ago: float | None  # the ranks' last sign of life; None if they exited in good order
    seconds: float  # that this look took


class Captured(TypedDict):
    part: str | None  # None if the folder changed meanwhile
    no_room: str | None  # why the part's chunks stay in the folder alone


class Edits(TypedDict):
    """What somebody changed in the folder since the last attempt ended."""

    removed: list[str]
    written: list[str]
    emptied: bool


class Restored(TypedDict):
    moved: list[str]  # some of the paths that were moved aside
    aside: str | None  # where to
