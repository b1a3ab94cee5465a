"""The words of checkpoint_dir, and all that it sends between processes or stores.

A *save* is what the script has in the folder at one moment, on all hosts together.
A *part* is the share of a save that one node rank wrote: a list of paths, each with an `Entry`.
A *chunk* is a piece of a file, or a part's list, named by its SHA-256.
A *snapshot* of a save is its parts and their chunks, in the *store* beside the folder.
"""

from __future__ import annotations

from typing import Literal, Protocol, TypedDict

FORMAT = 1
CHUNK_BYTES = 16 << 20
EMPTY_PART = ""  # the id of a part that has nothing

Kind = Literal["file", "folder", "link"]
# A save waits for all its files to be at rest. It does not wait for a `status` file, which is small
# and rewritten all the time, or for a `log`, which only grows and is never rolled back.
Role = Literal["save", "status", "log"]


class Entry(TypedDict):
    """One path of a part."""

    kind: Kind
    role: Role
    size: int  # bytes; 0 for a folder or a link
    mode: int  # the permission bits
    owner: list[int]  # the user's id and the group's
    mtime_ns: int
    chunks: list[str]  # of a file's content, in order
    target: str  # of a link
    written: bool  # by this node rank's script, and not only found there or put there by hand


Part = dict[str, Entry]  # by path within the folder


class Amount(TypedDict):
    files: int
    bytes: int


# What one save writes, by the paths' pattern: "checkpoint-#/model.safetensors".
Shape = dict[str, Amount]


class Save(TypedDict):
    number: int  # counts the run's snapshots
    parts: list[str]  # their ids, by node rank
    holders: list[list[str]]  # for each part, the hosts that have it, each on another disk
    safe: bool  # it would outlive the loss of any one host
    saved_at: float  # the time of day of its last write
    step: int | None  # None if the run showed no steps, or the save was found and not seen made
    # Saves that differ only in some small file share the number of the first as their generation.
    generation: int
    confirmed: bool  # training went on after it, so the script had finished writing it


class Pointer(TypedDict):
    """To the newest save that has any files."""

    number: int
    hosts: list[str]  # that have its first part, and so the list of saves too


class _RecordCore(TypedDict):
    saves: list[Save]


class Record(_RecordCore, total=False):
    """What a host remembers of the saves, in case the journal is lost.

    Most hosts of a large run have the pointer in place of the saves (briefing.py).
    """

    pointer: Pointer | None


class Session(TypedDict):
    """Comes with every request, so that a new connection needs nothing from the last one."""

    folder: str  # as the user gave it
    chdir: str | None  # likewise
    has_code: bool  # the run ships code, so chdir is within its code folder
    ignored: list[str]  # the done file and the heartbeat file
    host: str  # its inventory name
    address: str | None  # its gpu_address; None to let it find its own
    nonce: str  # new for each supervisor
    secret: str  # which the hosts show each other


class Endpoint(TypedDict):
    """Where a host serves its chunks to the others."""

    address: str
    port: int


class Unjudged(TypedDict):
    """An attempt that ran on a host, and whose last files no supervisor has seen."""

    attempt_id: str
    hosts: list[str]  # by node rank
    started: float  # the time of day


class Opened(TypedDict):
    """What a host has."""

    path: str  # of the folder
    disk: str  # the same for all hosts that share the folder: the name of one of them
    endpoint: Endpoint
    record: Record  # as this host last heard it; empty unless it was asked for
    parts: list[str]  # those that it can give whole
    stored: list[str]  # those of them that no write to the folder can spoil
    other_runs: list[str]  # that have used this folder before
    unjudged: Unjudged | None  # None if the last attempt's end was noted, or none ran here


class Look(TypedDict):
    """One host's folder and ranks. Ages are in seconds."""

    version: str  # changes with every file that a save waits for
    changed: bool  # since the last snapshot
    changed_bytes: int  # the size of the files that have
    status_changed: bool  # the same for the status files
    shape: Shape  # of what was written since the last confirmed save
    written_ago: float | None  # the last write of those; None if there was none
    late_shape: Shape  # of those among them that no step has followed
    largest_file: int  # in bytes
    is_empty: bool  # but for logs and folders
    stepped_ago: float | None  # the last step of the slowest rank here; None if none is known
    # How many steps this attempt had taken when the writing began. None if none were counted.
    steps_at_save: int | None
    unfinished: list[str]  # some of the files that are open for writing, or visibly cut short
    newest_file: str | None  # of those in `shape`
    alive_ago: float | None  # the ranks' last sign of life; None if they exited in good order
    seconds: float  # that this look took


class Captured(TypedDict):
    part: str | None  # its id; None if the folder changed meanwhile
    no_room: str | None  # why the part's chunks stay in the folder alone; None if they are stored


class Edits(TypedDict):
    """What somebody changed in the folder since the last attempt ended."""

    removed: list[str]
    written: list[str]
    emptied: bool  # nothing but logs is left, and the two lists are then empty


class Restored(TypedDict):
    moved: list[str]  # some of the paths that were moved aside
    aside: str | None  # where to; None if there were none


class CheckpointCalls(Protocol):
    """All that a host can be asked about its folder. Each call can be repeated safely.

    `obsolete` names the parts that the host may drop. It keeps all others, with their chunks.
    `endpoints` are those of the hosts to fetch from, the best first.
    """

    def open(self, *, with_record: bool) -> Opened:
        """Keeps other runs out of the folder. Raises checkpoint_dir_busy if one is there."""

    def endpoint(self) -> Endpoint:
        """It changes with each connection."""

    def look(
        self,
        *,
        attempt_id: str,
        logged_step_ago: float | None,
        at_files: bool,
        up_to_last_step: bool,
        largest_file: int,
    ) -> Look:
        """Without `at_files` it tells only of the ranks, as another host shares the folder.

        `logged_step_ago` stands in where no observer counts steps. With `up_to_last_step`, this
        and the next capture leave out the files that were added after that step. `largest_file`
        is the largest size that any host has seen.
        """

    def open_files(self, *, attempt_id: str) -> list[str]:
        """The paths in the folder that this host's ranks are writing."""

    def waited_for(self, *, paths: list[str]) -> list[str]:
        """Those among `paths` that are new pieces of a save."""

    def part_ids(self) -> list[str]:
        """Of the parts in its store, whole or not."""

    def capture(self, *, version: str | None, obsolete: list[str], written: bool) -> Captured:
        """Stores this host's part, if the folder still has the `version` of the last look.

        None takes any version. `written` goes into each new Entry.
        """

    def commit(self, *, record: Record, captured: bool, confirmed: bool) -> None:
        """Stores `record`, and with `captured`, takes the last capture as the newest snapshot."""

    def tidy(self, *, record: Record, obsolete: list[str]) -> None:
        """What can wait until the save is on a second host: it prunes, and flushes to the disk."""

    def keep_copy(
        self, *, part_id: str, endpoints: list[Endpoint], record: Record, obsolete: list[str]
    ) -> None:
        """Fetches what this host lacks of a part. On return, that is checked and on the disk."""

    def drop_damaged(self, *, part_id: str) -> None:
        """Checks the part's chunks, and removes those that are damaged."""

    def note_end(self) -> None:
        """Whatever changes from now until the next launch was changed by hand."""

    def edits(self) -> Edits:
        """Since `note_end`."""

    def restore(
        self,
        *,
        part_ids: list[str],
        own_parts: list[int],
        endpoints: dict[str, list[Endpoint]],
        leave_out: list[str],
        leave_alone: list[str],
    ) -> Restored:
        """Makes the folder hold a save, and moves aside all else but logs and `leave_alone`.

        `part_ids` are those of its parts that are not empty, in order. `own_parts` are the indexes
        there of the node ranks whose place this host takes. `endpoints` is by part.
        `leave_out` has paths of the save that are not to be restored.
        """

    def copy_aside(self, *, save: Save, endpoints: dict[str, list[Endpoint]]) -> str:
        """Writes the save as plain files where nothing prunes them, and returns that place."""

    def close(self) -> None:
        """Lets other runs use the folder."""
