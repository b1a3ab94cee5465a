"""A run's journal: its whole history, from which a new supervisor carries on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from .._common.findings import Finding, FindingDict
from .checkpoints.catalog import Catalog, holders_of
from .hangs.record import Hang
from .moves.record import Holdup, Move
from .settings import Settings

FORMAT = 2  # adds to 1, whose journals open with the defaults below
_WARNINGS_KEPT = 5
_FINDINGS_KEPT = 20
RANKS_LEFT = "Ranks may be left on "  # how format 1 told of a host in `unreleased`

Status = Literal[
    "running",  # it trains, or is between two attempts; every other status is an end
    "done",  # the script came to its end
    "stopped",  # on request
    "nan",  # the loss is no longer a number, which no restart would mend
    "gave_up",  # it crashed too often, or waited too long for a host
]
# The supervisor's own, for each end.
EXIT_CODES: dict[Status, int] = {"done": 0, "stopped": 0, "nan": 2, "gave_up": 3}

# The settings that make a run this run. The others may change while it trains.
IDENTITY = (
    "hosts",
    "command",
    "nproc_per_node",
    "env",
    "chdir",
    "torchrun",
    "wrapper",
    "done_file",
    "checkpoint_dir",
    "code",
)


class Rank(TypedDict):
    """One training process."""

    rank: int
    host: str
    step: int | None  # None before its first
    collectives: int  # how many it has begun


@dataclass
class Attempt:
    """One launch of torchrun on all hosts. Moments are seconds since 1970, on the orchestrator."""

    number: int  # from 1, and never used twice in a run
    hosts: list[str]  # in the order of their node ranks
    started: float
    ended: float | None = None  # None while it runs
    cause: str | None = None  # of its end; "none" for a success, and None while it runs
    host: str | None = None  # where the cause was seen; None if no host stands out
    evidence: str | None = None  # of the cause, with secrets masked
    logs: dict[str, str] = field(default_factory=dict)  # by host, the path there
    launch: int = 1  # the number of the first attempt since the run was last started by request
    first_step: int | None = None  # None, as is last_step, until a step is seen
    last_step: int | None = None
    steps_wrapped: bool = False  # the counter fell, so it says nothing of how far the run has come
    first_progress: float | None = None  # the moment of its first step or heartbeat, if it had one
    last_progress: float | None = None
    code_digest: str | None = None  # None if no code was shipped
    observed: bool = False  # its steps were counted in the ranks, and not read from the log
    resumed_from: int | None = None  # the step at which it was seen to begin; None if in doubt
    log_shows_steps: bool | None = None  # the log's steps agree with those counted; None: unknown
    loss: float | None = None  # the last one that was logged
    steps_per_second: float | None = None  # over its last minute
    snapshot: int | None = None  # the number of the save that its hosts were given
    saved_step: int | None = None  # and that save's step, if it is known
    uses_trainkit: bool = False
    lost_progress: bool = False  # it began far behind what was saved, and that has been reported
    longest_pause: int = 0  # seconds without a step or a collective, after which it went on
    hang: Hang | None = None
    # What its monitors find now, or found at its end.
    findings: list[FindingDict] = field(default_factory=list)
    # The last save that trainkit made whole on every disk; None if none was seen.
    trainkit_saved_at: float | None = None
    trainkit_saved_step: int | None = None

    @property
    def seconds(self) -> float:
        """How long it lasted; 0 while it runs."""
        if not self.ended:
            return 0
        return self.ended - self.started


@dataclass
class Journal:
    name: str
    id: str  # random, and tells this run from an earlier one of its name
    identity: dict[str, str]  # a hash for each of IDENTITY, as the environment may hold secrets
    status: Status = "running"
    reason: str | None = None  # why it has this status; None if that is running or done
    first_attempt: int = 1  # of those that count against max_restarts
    attempts: list[Attempt] = field(default_factory=list)  # the oldest first
    gpus: int = 0  # that the run uses
    # Of its declared hosts, as two inventories may share names.
    addresses: dict[str, str] = field(default_factory=dict)

    # What the hosts had at the start, and a spare must have too.
    gpus_per_node: int = 0
    inputs: list[str] = field(default_factory=list)  # paths
    datasets: dict[str, str] = field(default_factory=dict)  # by folder, the digest
    tolerated_faults: list[str] = field(default_factory=list)  # codes of health findings

    # The hosts to be examined before they train again, each with the cause.
    suspects: dict[str, str] = field(default_factory=dict)
    waiting: str | None = None  # what keeps the next attempt from starting
    warnings: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    owner: str = ""  # tells this journal from one that was made anew for the same run
    comparable_from: int = 1  # the first attempt whose steps are those of the same training
    ranks: list[Rank] = field(default_factory=list)  # of the last attempt
    unreleased: list[str] = field(default_factory=list)  # hosts that were out of reach at the end
    checkpoints: Catalog | None = None  # None without checkpoint_dir

    # The hosts and spares that take no launch, each with what completes "node3 is …".
    closed: dict[str, str] = field(default_factory=dict)
    # The hosts that no other run may take as a spare, each with its identity.
    claimed: dict[str, str] = field(default_factory=dict)
    move: Move | None = None  # from its beginning until the run trains again
    holdup: Holdup | None = None
    needs_own_disks: bool = False  # trainkit has said that no other host could fill a spare
    # Those on the hosts' own disks in which trainkit saves, as the last move found them.
    trainkit_folders: list[str] = field(default_factory=list)

    @property
    def counted(self) -> list[Attempt]:
        """The attempts since the run was last started by request."""
        return [each for each in self.attempts if each.number >= self.first_attempt]

    @property
    def failures(self) -> list[Attempt]:
        """Those of the counted attempts that have ended, and not for a planned move."""
        return [each for each in self.counted if each.cause not in (None, "moved")]

    @property
    def restarts(self) -> int:
        """Since the run was last started by request. A planned move is none."""
        return sum(each.cause != "moved" for each in self.counted[:-1])

    @property
    def comparable(self) -> list[Attempt]:
        """The attempts whose steps can be compared with each other's."""
        return [each for each in self.attempts if each.number >= self.comparable_from]

    def before(self, attempt: Attempt) -> list[Attempt]:
        """The earlier attempts whose steps can be compared with its own."""
        return [each for each in self.comparable if each.number < attempt.number]

    @property
    def next_number(self) -> int:
        """A journal that was made anew lacks the attempts before the one that it adopted."""
        if not self.attempts:
            return 1
        return self.attempts[-1].number + 1

    @property
    def open_attempt(self) -> Attempt | None:
        if self.attempts and self.attempts[-1].ended is None:
            return self.attempts[-1]
        return None

    @property
    def last_hosts(self) -> list[str]:
        """Those of the last attempt; none before the first."""
        if not self.attempts:
            return []
        return self.attempts[-1].hosts

    def hosts_now(self, settings: Settings | None) -> list[str]:
        """Those that have the node ranks, or that keep them for the next attempt."""
        if self.counted or settings is None:
            return self.last_hosts
        return settings["hosts"]

    def move_ending(self, attempt: Attempt) -> Move | None:
        """The move for which the attempt is ended, if it is."""
        if self.move and self.move["attempt"] == attempt.number:
            return self.move
        return None

    def hosts_used(self) -> list[str]:
        """Those that may have ranks or saves of the run."""
        hosts = hosts_of(self.counted)
        if self.checkpoints:
            for save in self.checkpoints.saves:
                hosts += holders_of(save)
        return list(dict.fromkeys(hosts))

    def hosts_with_ranks_left(self) -> list[str]:
        """Those that the ended run could not be sure to have cleared."""
        if any(warning.startswith(RANKS_LEFT) for warning in self.warnings):
            return self.hosts_used()
        return self.unreleased

    def attempt_id(self, attempt: Attempt) -> str:
        """What the hosts call the attempt."""
        return f"{self.id}-{attempt.number}"

    def end(self, status: Status, reason: str | None) -> None:
        self.status = status
        self.reason = reason
        self.waiting = None

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings = [*self.warnings, warning][-_WARNINGS_KEPT:]

    def note(self, finding: Finding) -> None:
        """Replaces the last finding of its code and host."""
        others = []
        for earlier in self.findings:
            if earlier.code != finding.code or earlier.host != finding.host:
                others.append(earlier)
        self.findings = [*others, finding][-_FINDINGS_KEPT:]

    def clear(self, code: str) -> None:
        self.findings = [each for each in self.findings if each.code != code]

    def differences_from(self, settings: Settings) -> list[str]:
        """The parts of its identity that these settings would change."""
        unset = identity_of(self.id, {})  # for what an earlier release did not have
        current = {**unset, **self.identity}
        wanted = identity_of(self.id, settings)
        return [name for name in IDENTITY if current[name] != wanted[name]]


def hosts_of(attempts: list[Attempt]) -> list[str]:
    """Each once, in the order in which they first took part."""
    hosts = []
    for attempt in attempts:
        hosts += attempt.hosts
    return list(dict.fromkeys(hosts))


def identity_of(run_id: str, settings: Mapping[str, object]) -> dict[str, str]:
    """A setting that is missing counts as None."""
    identity = {}
    for name in IDENTITY:
        salted = run_id + json.dumps(settings.get(name), sort_keys=True)
        identity[name] = short_digest(salted.encode())
    return identity


def short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
