"""Whether a rank visibly works, from its inspections of the last half minute.

Rates are taken over all of that time, so that a blip is no work and a breather is no hang.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Literal, NamedTuple

from .protocol import RankInspection, Stack, Wait, Work
from .stacks import main_frames

# Each is a rate, a second. They lie above what a poll loop or a metrics client does.
_COMPUTING = 0.05  # of a core
_COMPUTING_BETWEEN_NAPS = 0.2  # a loop that sleeps for a millisecond wakes often
_BULK_BYTES = 100_000
_OWN_BYTES_READ = 4_000
_OWN_NETWORK_BYTES = 1_000
_FLUSHED_BYTES = 2_000_000  # by the whole host
_MEMORY_BYTES = 250_000
_PAGE_FAULTS = 250

_MANY_STACKS = 4  # more than a poll loop has
_LATE_ANSWER = 10  # seconds, for which a busy host may keep the observer from its turn
_NAPS = ("nanosleep", "clock_nanosleep", "select", "pselect6")
_FLUSHES = ("fsync", "fdatasync", "close")  # NFS flushes a file as it is closed
_SOCKET_CALLS = ("sendto", "recvfrom")
_SOCKET_FILES = ("/socket.py", "/ssl.py", "/http/client.py")  # with a timeout, these poll
_BLOCKED_STATES = ("D", "T", "t")

_Counter = Literal[
    "cpu",
    "main_cpu",
    "children_cpu",
    "loaders_cpu",
    "read",
    "written",
    "main_read",
    "main_written",
    "children_written",
    "network",
    "own_network",
    "flushed",
    "page_faults",
    "memory",
]


class _Sample(NamedTuple):
    """The little that is kept of an older inspection. Stacks are only compared, so are hashes."""

    at: float
    work: Work
    main_stack: int
    other_stacks: int
    loaders: int
    has_moved: bool  # within the inspection itself
    in_empty_loop: bool
    is_running: bool  # or waits for a core, as with the next two
    has_running_child: bool
    has_running_loader: bool
    is_napping: bool
    is_blocked: bool


class Activity:
    """One rank's recent past."""

    def __init__(self, host: str, seen: RankInspection, at: float) -> None:
        self.host = host
        self.seen = seen  # the last
        self._samples = deque([_sample_of(seen, at)])

    def note(self, seen: RankInspection, at: float, window: float) -> None:
        """Forgets what is not needed to look back `window` seconds."""
        if seen["answer"] == "silent" and seen["observer_silent_for"] < _LATE_ANSWER:
            seen = {**seen, "stacks": self.seen["stacks"], "groups": self.seen["groups"]}
        self.seen = seen
        samples = self._samples
        samples.append(_sample_of(seen, at))
        while len(samples) > 2 and at - samples[1].at >= window:
            samples.popleft()

    @property
    def span(self) -> float:
        """The seconds over which it is judged."""
        return self._samples[-1].at - self._samples[0].at

    @property
    def is_blocked(self) -> bool:
        return all(sample.is_blocked for sample in self._samples)

    @property
    def is_in_empty_loop(self) -> bool:
        return all(sample.in_empty_loop for sample in self._samples)

    @property
    def holds_gil(self) -> bool:
        """In a single call. Between two, the observer's thread would have had its turn."""
        return self.seen["answer"] != "thread" and self.seen["observer_silent_for"] >= self.span

    @property
    def roams(self) -> bool:
        """Its main thread is in many places, so it does not wait, whatever it has enqueued."""
        return self._variants(lambda each: each.main_stack) >= _MANY_STACKS

    def work(self) -> str | None:
        """For a rank that waits for no other: what it does, in the words of a message."""
        if not self.span:
            return None
        if self.roams or self._computes():
            return "computes"
        if self._is_busy("children_cpu", lambda each: each.has_running_child):
            return "has a child that computes"
        if self._loads():
            return "loads data"
        if self._reads_or_writes_itself() or self._flushes():
            return "reads or writes"
        if self._sends_or_receives():
            return "sends or receives"
        return self.bulk_work()

    def bulk_work(self) -> str | None:
        """What shows also in a rank that is inside a collective."""
        if not self.span:
            return None
        if self._rate("read") + self._rate("written") >= _BULK_BYTES:
            return "reads or writes"
        is_busy = self._rate("cpu") >= _COMPUTING
        takes_pages = is_busy and self._rate("page_faults") >= _PAGE_FAULTS
        if takes_pages or abs(self._rate("memory")) >= _MEMORY_BYTES:
            return "works in memory"
        return None

    def _computes(self) -> bool:
        others_compute = self._rate("cpu") - self._rate("main_cpu") >= _COMPUTING
        has_moved = any(sample.has_moved for sample in self._samples)
        if self.seen["uses_cuda"] or self.holds_gil:
            # A thread that waits for the GPU or for a lock spins, so CPU time alone shows nothing.
            if others_compute and self._variants(lambda each: each.other_stacks) > 1:
                return True
            is_moving = has_moved or self._variants(lambda each: each.main_stack) > 1
            return is_moving and self._main_thread_computes()
        return others_compute or self._main_thread_computes()

    def _main_thread_computes(self) -> bool:
        if self.is_in_empty_loop:
            return False
        if any(sample.is_napping for sample in self._samples):
            return self._rate("main_cpu") >= _COMPUTING_BETWEEN_NAPS
        return self._is_busy("main_cpu", lambda each: each.is_running)

    def _loads(self) -> bool:
        is_moving = self._variants(lambda each: each.loaders) > 1
        if is_moving and self._rate("loaders_cpu") >= _COMPUTING:
            return True
        return self._keeps_running("loaders_cpu", lambda each: each.has_running_loader)

    def _is_busy(self, cpu: _Counter, runs: Callable[[_Sample], bool]) -> bool:
        return self._rate(cpu) >= _COMPUTING or self._keeps_running(cpu, runs)

    def _keeps_running(self, cpu: _Counter, runs: Callable[[_Sample], bool]) -> bool:
        """However little of a core a crowded host leaves it."""
        return self._rate(cpu) > 0 and sum(map(runs, self._samples)) > len(self._samples) / 2

    def _reads_or_writes_itself(self) -> bool:
        """However slowly. A trickle from another thread is only logging."""
        if self.seen["answer"] != "thread":
            return False  # the main thread has been writing its stacks for us
        if self._rate("main_written") > 0 or self._rate("main_read") >= _OWN_BYTES_READ:
            return True
        return _awaits_child(self.seen) and self._rate("children_written") > 0

    def _flushes(self) -> bool:
        """Its own counters rose when it wrote into the page cache, and now stand still."""
        return self.seen["wait"]["syscall"] in _FLUSHES and self._rate("flushed") >= _FLUSHED_BYTES

    def _sends_or_receives(self) -> bool:
        if self._rate("network") >= _BULK_BYTES:
            return True
        return _awaits_socket(self.seen) and self._rate("own_network") >= _OWN_NETWORK_BYTES

    def _rate(self, counter: _Counter) -> float:
        return (self._samples[-1].work[counter] - self._samples[0].work[counter]) / self.span

    def _variants(self, part: Callable[[_Sample], int]) -> int:
        return len(set(map(part, self._samples)))


def is_held(wait: Wait) -> bool:
    """Whether the thread is stopped, or is in a driver or a file system."""
    return wait["state"] in _BLOCKED_STATES or wait["mount"] is not None


def _sample_of(seen: RankInspection, at: float) -> _Sample:
    stacks = [_hash_of(stack) for stack in seen["stacks"]]
    busy_loaders = []
    running = [child for child in seen["children"] if child["wait"]["state"] == "R"]
    for child in seen["children"]:
        if child["stack"]:
            busy_loaders.append((child["pid"], _hash_of(child["stack"])))
    return _Sample(
        at=at,
        work=seen["work"],
        main_stack=hash(tuple(stacks[:1])),
        other_stacks=hash(frozenset(stacks[1:])),
        loaders=hash(frozenset(busy_loaders)),
        has_moved=seen["spots"] > 1,
        in_empty_loop=seen["in_empty_loop"],
        is_running=seen["wait"]["state"] == "R",
        has_running_child=any(not child["is_loader"] for child in running),
        has_running_loader=any(child["stack"] and not child["is_trapped"] for child in running),
        is_napping=seen["wait"]["syscall"] in _NAPS,
        is_blocked=is_held(seen["wait"]),
    )


def _hash_of(stack: Stack) -> int:
    return hash(tuple([(frame["file"], frame["line"]) for frame in stack["frames"]]))


def _awaits_child(seen: RankInspection) -> bool:
    if seen["wait"]["wchan"] == "do_wait":
        return True
    return any(frame["file"].endswith("/subprocess.py") for frame in main_frames(seen))


def _awaits_socket(seen: RankInspection) -> bool:
    if seen["wait"]["syscall"] in _SOCKET_CALLS:
        return True
    return any(frame["file"].endswith(_SOCKET_FILES) for frame in main_frames(seen)[-1:])
