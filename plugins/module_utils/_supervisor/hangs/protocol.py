"""What an agent sees of its ranks while training pauses. The orchestrator judges it.

The supervisor asks with `inspect` in its `watch` calls. For as long as it does, the agent makes an
`Inspection` every few seconds, and the next Report carries it. Nothing here holds the value of a
variable or a line of source.
"""

from __future__ import annotations

from typing import Literal, TypedDict

INSPECT_EVERY = 3  # seconds

# How a rank's stacks were had.
#   "thread"  The observer's thread answered.
#   "signal"  That thread cannot run, as C code holds the GIL. faulthandler wrote the stacks.
#   "silent"  Neither answered: the rank is stopped, or holds the GIL and cannot take our signal.
#   "old"     Its observer is a released one, which only counts.
Answer = Literal["thread", "signal", "silent", "old"]


class Frame(TypedDict):
    file: str  # as the rank sees it
    line: int
    function: str


class Stack(TypedDict):
    thread: str  # its name; empty if that is not known
    frames: list[Frame]  # the innermost last; a deep stack loses its middle


class Collective(TypedDict):
    """One that a rank has enqueued, and that has not completed."""

    name: str  # "all_reduce" or "recv 1<-0", without the backend
    number: int  # in its group. Point-to-point operations are counted apart, and by each rank.
    is_p2p: bool
    sizes: list[list[int]]  # the shapes of its first inputs
    age: float  # seconds since it was enqueued


class Group(TypedDict):
    """A process group, as one rank's flight recorder has it."""

    name: str  # the same on all of its ranks; "0" is the default group
    description: str  # "default_pg" or "mesh_tp", say; may be empty
    backend: str  # "gloo" or "nccl". A group that has both is listed twice.
    # Its members, as the start, stop and step of ranges: see `members_of`. Empty if not known.
    ranks: list[list[int]]
    enqueued: int  # the number of the last collective; 0 before the first
    completed: int  # likewise
    waits_in: Collective | None  # the oldest that has not completed


class Inside(TypedDict):
    """What the observer's thread answers the agent. See RankInspection."""

    stacks: list[Stack]
    groups: list[Group]
    uses_cuda: bool
    in_empty_loop: bool
    spots: int


class Work(TypedDict):
    """Counters, of which only the change between two inspections of one process means anything.

    The observer's thread and the threads with which gloo, NCCL and CUDA poll are left out. A
    counter can fall, as when a child is orphaned.
    """

    cpu: float  # seconds, of the rank's own threads
    main_cpu: float  # the main thread's part of that. A wait for the GPU spins, and so counts here.
    main_read: int  # the main thread's part of `read`
    main_written: int  # and of `written`
    children_cpu: float  # of its descendants, living or reaped, without living loader workers
    loaders_cpu: float  # of those. An idle one wakes every 5 s, for well under a millisecond.
    children_written: int  # the part of `written` of those that live, again without loader workers
    own_network: int  # the rank's own part of `network`
    flushed: int  # bytes that the whole host has written back from its page cache
    # The rest is of the rank and all of its descendants.
    # Bytes, from files, pipes and TLS connections. What a disk moves counts once more, and at once,
    # so that a mapped file or one huge write shows too.
    read: int
    written: int  # likewise
    network: int  # bytes over TCP, both ways, without those to and from the job's store
    page_faults: int
    memory: int  # resident bytes


class Wait(TypedDict):
    """What the kernel says of a thread."""

    state: str  # as in ps: R runs, S sleeps, D sleeps in a driver or file system, T and t stopped
    wchan: str  # the kernel function in which it sleeps; empty if none, or hidden
    syscall: str  # "openat", or a number for a rare one; empty if it runs, or that is hidden
    path: str | None  # the file that the call names
    mount: str | None  # where that file lies, as "/mnt/data (nfs4)"; None on a local disk


class Child(TypedDict):
    """A descendant of a rank."""

    pid: int  # on the host
    name: str  # as in ps
    is_loader: bool  # a worker of a PyTorch DataLoader
    is_idle: bool  # a loader worker that waits to be given work
    is_trapped: bool  # one that is in an empty loop, or in C code that holds the GIL
    wait: Wait
    stack: Stack | None  # its main thread's; only for a loader worker that is not idle


class RankInspection(TypedDict):
    rank: int
    pid: int  # on the host, also for a rank in a container
    answer: Answer
    observer_silent_for: float  # seconds; below 1 while its thread runs
    # The main thread's first, then those of other threads that do not just wait for work.
    # Empty for the answers "silent" and "old".
    stacks: list[Stack]
    # Only with the answer "thread", and not while the rank still begins collectives. A group is
    # missing if it has none among the recorder's last 2,000. gloo records no send or recv.
    groups: list[Group]
    uses_cuda: bool  # as far as the observer's thread has told
    in_empty_loop: bool  # the main thread is in a loop that computes nothing; only with "thread"
    # At how many instructions the main thread was seen in half a second. Only a rank that uses
    # CUDA is watched so long, and another has 1. Without the answer "thread" it is 0.
    spots: int
    wait: Wait  # of the main thread, or of one in state D or on a mount while that only sleeps
    work: Work
    children: list[Child]  # a few: those that are stopped, in state D or busy loaders come first


class Inspection(TypedDict):
    """The living ranks of one host. Without the observer, it has none."""

    at: float  # seconds on that host's monotonic clock: only for the time between two of these
    ranks: list[RankInspection]
    nccl_view: str | None  # the status text of NCCL's RAS service, if asked for and offered


def members_of(group: Group) -> list[int]:
    members: list[int] = []
    for start, stop, step in group["ranks"]:
        members += range(start, stop, step)
    return members
