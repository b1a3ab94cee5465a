"""What the supervisor and an agent say to each other, and what a node keeps of a run."""

from __future__ import annotations

from typing import TypedDict

from .node.observed import RankReport


class Job(TypedDict):
    """The part of a run's settings that a node needs."""

    command: list[str]
    env: dict[str, str]
    chdir: str | None
    code: str | None  # the digest of the folder that was shipped
    checkpoint_dir: str | None
    torchrun: str
    wrapper: list[str]
    standby: bool
    trainkit: bool
    observe: bool
    done_file: str | None
    heartbeat_file: str | None
    nan_pattern: str | None
    progress_pattern: str | None


class RunNote(TypedDict):
    """Lies with each attempt on each of its nodes, so that the journal can be made again."""

    identity: dict[str, str]
    hosts: list[str]
    started: float
    launch: int
    code: str | None
    datasets: dict[str, str]
    checkpoint_folder: str | None  # the node fills this in


class NodeRecord(TypedDict, total=False):
    """The last attempt that started on a node. It is empty if there was none."""

    id: str
    keeper: int  # its process id
    note: RunNote  # the first release left none
    exit_code: int  # torchrun's, once it has ended
    finished: bool  # the run is done


class Recalled(TypedDict):
    """What a node can tell of a run whose journal is lost."""

    record: NodeRecord
    running: bool
    claimed: bool  # a supervisor is connected
    node_rank: int | None


class Ready(TypedDict):
    address: str
    free_port: int
    succeeded: str | None  # the id of the last attempt here, if it ran to a good end by itself
    done_file: bool
    has_code: bool


class Report(TypedDict):
    """An attempt's state on one node."""

    launched: bool
    running: bool
    exit_code: int | None
    ranks: list[RankReport]  # those that the observer is in
    frozen: list[int]  # processes that a signal or a debugger has stopped
    heartbeat: int | None  # when the heartbeat file was touched
    done_file: bool
    # The rest is from the log.
    log: str
    log_size: int
    step: int | None
    first_step: int | None
    resumed_step: int | None
    loss: float | None
    progress: str | None  # changes whenever training moves on
    advances: int  # how often it has
    advanced_within: float | None  # the last time, at most so many seconds ago
    nan: bool
    cause: str
    evidence: str
    warning: str | None


def lost_report(evidence: str) -> Report:
    """Stands in for a node that does not answer."""
    return Report(
        launched=True,
        running=False,
        exit_code=None,
        ranks=[],
        frozen=[],
        heartbeat=None,
        done_file=False,
        log="",
        log_size=0,
        step=None,
        first_step=None,
        resumed_step=None,
        loss=None,
        progress=None,
        advances=0,
        advanced_within=None,
        nan=False,
        cause="node_lost",
        evidence=evidence,
        warning=None,
    )
