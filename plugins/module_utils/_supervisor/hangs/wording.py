"""Puts a hang into words, which stay few on any number of ranks."""

from __future__ import annotations

from collections import Counter, defaultdict

from ..._common.findings import Finding
from ..._common.text import count, duration, some
from .diagnosis import Diagnosis, Kind, Working
from .protocol import Child, Frame, Wait
from .record import StackGroup
from .stacks import Lines, call_to_peers, in_one_line, lines_of, listing_of, main_frames, place_of
from .waits import Waits
from .work import Activity, is_held

_MOST_NAMED = 3  # ranks, hosts, collectives or stacks in a message
_MOST_KEPT = 8  # likewise in the journal
_LONGEST_NCCL_QUOTE = 300

_SEE_STACKS = "The status playbook shows the stacks."
FIXES: dict[Kind, str] = {
    "stuck": f"Look at that line, and at what it waits for on that host. {_SEE_STACKS}",
    "gone": "Give every rank the same number of batches, and read the log of the one that left.",
    "idle": f"Look for what they all wait for, such as shared storage or a server. {_SEE_STACKS}",
    "different": f"Have every rank make the same collectives in the same order. {_SEE_STACKS}",
    "same": "Run the health and NCCL checks on these hosts, and look at the fabric's switches.",
}


class Account:
    """Of one hang. `hosts` has the host of each rank, and `exiting` those that are at their end."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        ranks: dict[int, Activity],
        waits: Waits,
        hosts: dict[int, str],
        exiting: set[int],
    ) -> None:
        self.kind = diagnosis.kind
        self.hosts = list(dict.fromkeys(hosts[rank] for rank in diagnosis.culprits))
        self._culprits = diagnosis.culprits
        self._ranks = ranks
        self._waits = waits
        self._exiting = exiting
        self._alike = self._by_stack()

    @property
    def host(self) -> str | None:
        return self.hosts[0] if len(self.hosts) == 1 else None

    @property
    def place(self) -> str:
        return place_of(self._frames(self._alike[0][0]))

    def message(self) -> str:
        sentences = [self._headline()]
        first = self._alike[0][0]
        if self.kind != "gone" and self._frames(first):
            sentences.append(f"Rank {first} is at {in_one_line(self._frames(first))}.")
        if len(self._ranks) > 1:
            sentences.append(f"Stacks: {self._tally_of_stacks()}.")
        return " ".join(sentences)

    def stacks(self) -> list[StackGroup]:
        # The usual stack is kept too, however many odd ones there are.
        kept = self._alike[: _MOST_KEPT - 1]
        kept += sorted(self._alike[_MOST_KEPT - 1 :], key=len)[-1:]
        return [self._group_of(alike) for alike in kept]

    def _headline(self) -> str:
        culprits = self._culprits
        others = sorted(set(self._ranks) - set(culprits))
        if self.kind == "idle":
            return f"No rank works or waits for another. Rank {others[0]} {self._doing(others[0])}."
        if self.kind == "same":
            who = f"{self._named()} wait" if others else f"All {count(len(culprits), 'rank')} wait"
            return (
                f"{who} in {self._tally_of_waits(culprits)}, and no member is missing. "
                "The network or a GPU is likelier than the script."
            )
        if self.kind == "different":
            headline = "The ranks wait in different collectives"
            if not culprits:
                return f"{headline}: {self._tally_of_waits(others)}."
            headline += f". {self._named()}: {self._tally_of_waits(culprits)}."
            return f"{headline} The others: {self._tally_of_waits(others)}."

        if self.kind == "gone":
            headline = f"{self._named()} {'has' if len(culprits) == 1 else 'have'} exited."
        elif len(culprits) == 1:
            headline = f"{self._named()} is hung: it {self._doing(culprits[0])}."
        else:
            first = self._alike[0][0]
            headline = f"{self._named()} are hung. Rank {first} {self._doing(first)}."
        return headline + self._who_waits(others)

    def _who_waits(self, others: list[int]) -> str:
        waiting = [rank for rank in others if rank not in self._waits.free]
        if not waiting:
            return ""
        nearest = self._waits.waiting_for(set(self._culprits)) or waiting
        verb = "waits" if len(nearest) == 1 else "wait"
        sentence = f" {count(len(nearest), 'rank')} {verb} in {self._tally_of_waits(nearest)}"
        if len(waiting) > len(nearest):
            sentence += f"; elsewhere, {len(waiting) - len(nearest):,} more"
        return f"{sentence}."

    def _named(self) -> str:
        noun = "Rank" if len(self._culprits) == 1 else "Ranks"
        ranks = some(map(str, self._culprits), _MOST_NAMED)
        return f"{noun} {ranks} on {some(self.hosts, _MOST_NAMED)}"

    def _doing(self, rank: int) -> str:
        activity = self._ranks[rank]
        wait = activity.seen["wait"]
        if rank not in self._waits.free:
            return f"waits in {self._collective_of(rank)}"
        if activity.is_blocked:
            return _in_the_kernel(wait)
        if rank in self._exiting:
            return "does not finish exiting"
        if activity.holds_gil:
            return "is in C code that holds the GIL"
        if activity.is_in_empty_loop:
            return "spins in an empty loop"
        worker = self._awaited_worker(rank)
        if worker:
            return f"waits for the data loader worker {worker['pid']}, which {_doing_of(worker)}"
        if activity.seen["uses_cuda"] and wait["state"] == "R":
            return "spins in one call, as in a wait for its GPU"
        return "waits, and does no work"

    def _awaited_worker(self, rank: int) -> Child | None:
        if not any("torch/utils/data/" in frame["file"] for frame in self._frames(rank)):
            return None
        for child in self._ranks[rank].seen["children"]:
            if child["is_loader"] and not child["is_idle"]:
                return child
        return None

    def _collective_of(self, rank: int) -> str:
        wait = self._waits.waiting.get(rank)
        if wait is None:
            return call_to_peers(self._frames(rank)) or "a collective"
        group = wait.group["description"]
        if group in ("", "undefined"):
            group = f"group {wait.group['name']}"
        name = wait.operation if self.kind == "different" else wait.collective["name"]
        return f"{name} #{wait.collective['number']} of {group}"

    def _tally_of_waits(self, ranks: list[int]) -> str:
        tally = Counter(map(self._collective_of, ranks))
        if len(tally) == 1:
            return next(iter(tally))
        return some((f"{name} ({number:,})" for name, number in tally.most_common()), _MOST_NAMED)

    def _tally_of_stacks(self) -> str:
        parts = []
        for alike in sorted(self._alike, key=len, reverse=True):
            place = place_of(self._frames(alike[0]))
            parts.append(f"{len(alike):,} at {place}" if place else f"{len(alike):,} not known")
        return some(parts, _MOST_NAMED)

    def _by_stack(self) -> list[list[int]]:
        """The culprits' come first, and then the commonest."""
        culprits = set(self._culprits)
        alike: dict[tuple[bool, Lines], list[int]] = defaultdict(list)
        for rank in sorted(self._ranks):
            alike[rank in culprits, lines_of(self._frames(rank))].append(rank)
        return sorted(alike.values(), key=lambda ranks: (ranks[0] not in culprits, -len(ranks)))

    def _group_of(self, alike: list[int]) -> StackGroup:
        first = alike[0]
        stack = listing_of(self._frames(first))
        if first in self._waits.free:
            stack += self._beyond_the_main_thread(first)
        hosts = dict.fromkeys(self._ranks[rank].host for rank in alike)
        return StackGroup(
            count=len(alike),
            ranks=alike[:_MOST_KEPT],
            hosts=list(hosts)[:_MOST_KEPT],
            doing=self._doing(first),
            stack=stack,
        )

    def _beyond_the_main_thread(self, rank: int) -> list[str]:
        """What it may be waiting for."""
        lines = []
        worker = self._awaited_worker(rank)
        if worker and worker["stack"]:
            lines += [f"worker {worker['pid']}:", *listing_of(worker["stack"]["frames"])]
        for stack in self._ranks[rank].seen["stacks"][1:_MOST_NAMED]:
            lines.append(f"thread {stack['thread'] or '?'}: {in_one_line(stack['frames'])}")
        return lines

    def _frames(self, rank: int) -> list[Frame]:
        return main_frames(self._ranks[rank].seen)


def long_pause(activity: Activity, working: Working, seconds: float) -> Finding:
    """`activity` is that of the rank that works."""
    doing = f"Rank {working.rank} on {activity.host} still {working.how}"
    place = place_of(main_frames(activity.seen))
    if place:
        doing += f", at {place}"
    message = (
        f"No rank has taken a step or begun a collective for {duration(seconds)}, "
        f"which is far longer than before. {doing}, so this is not taken for a hang."
    )
    fix = "If that is an endless loop, restart the run, and give it a stall_timeout."
    return Finding("long_pause", message, fix, "warning", activity.host)


def health_of(shown: dict[str, list[str]]) -> list[str]:
    """`shown` has what is amiss on each host, the worst first."""
    amiss = [f"{host}: {sentences[0]}" for host, sentences in shown.items() if sentences]
    rest = len(amiss) - _MOST_NAMED
    if rest > 0:
        return [*amiss[:_MOST_NAMED], f"Something is amiss on {count(rest, 'more host')}."]
    return amiss


def nccl_says(view: str) -> str:
    """Its report ends with the sections Errors and Warnings, each underlined."""
    _summary, heading, problems = view.partition("Errors\n")
    words = [word for word in (heading + problems).split() if word.strip("=")]
    if set(words) <= {"Errors", "Warnings"}:
        return "NCCL's own report names no fault."
    return f"NCCL reports: {' '.join(words)[:_LONGEST_NCCL_QUOTE]}"


def _doing_of(worker: Child) -> str:
    wait = worker["wait"]
    doing = "is stuck"
    if is_held(wait):
        doing = _in_the_kernel(wait)
    if worker["stack"]:
        doing += f" at {in_one_line(worker['stack']['frames'])}"
    return doing


def _in_the_kernel(wait: Wait) -> str:
    if wait["state"] in ("T", "t"):
        return "was stopped by a signal or a debugger"
    doing = f"is blocked in {wait['syscall'] or wait['wchan'] or 'the kernel'}"
    if wait["path"]:
        doing += f" of {wait['path']}"
    if wait["mount"]:
        doing += f", on the mount {wait['mount']}"
    return doing
