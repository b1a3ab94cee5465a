"""What the supervisor and an agent say to each other, and what a node keeps of a run.

A *run* is one training job. An *attempt* is one launch of torchrun on each of its nodes. An
attempt's id is the run's id, a dash and the attempt's number. The *agent* answers the supervisor on
one node, over SSH. The *keeper* is torchrun's parent there, and outlives the agent. The *observer*
counts optimizer steps inside each rank.

`AgentCalls` lists all that an agent can be asked:

    call = call_to(AgentCalls.has_code, digest=digest)
    has_code = await nodes.ask(host, call)
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Literal, Protocol, TypedDict, TypeVar

from .._common.findings import FindingDict
from .checkpoints.protocol import Session
from .hangs.protocol import Inspection
from .stragglers.protocol import Arrivals
from .vitals.protocol import Vitals

if TYPE_CHECKING:
    from typing import Concatenate, ParamSpec

    from .._gpu.health.protocol import HealthOptions
    from .._training_log.signs import Cause

    Parameters = ParamSpec("Parameters")

Service = TypeVar("Service")
Reply = TypeVar("Reply")

REPLY_PREFIX = "GPUFLEET-AGENT "  # sets a reply apart from what a login script prints
BUSY_LINE = "GPUFLEET-BUSY"  # a long request is making progress
CUDA_PATIENCE = 300  # seconds for a survey's look for CUDA; a wrapper may have an image to unpack

# What a rank's optimizer showed at its first step. It is "fresh" without state, and "resumed" with
# some. It is "unknown" before that step, for an optimizer that keeps no state, and if it has none
# but weights may have been loaded.
Start = Literal["unknown", "fresh", "resumed"]


class Job(TypedDict):
    """The part of a run's settings that a node needs. Most are options of supervised_run."""

    command: list[str]  # what follows torchrun's own flags
    env: dict[str, str]  # may hold secrets
    chdir: str | None  # None is the code folder, or else where an SSH command starts
    code: str | None  # the digest of the folder that was shipped; None if the run ships none
    checkpoint_dir: str | None
    torchrun: str  # its name or path
    wrapper: list[str]  # goes before torchrun, to run it in a container, say
    standby: bool  # keep the next attempt's torchrun and ranks waiting, with their imports done
    trainkit: bool  # put trainkit on the ranks' PYTHONPATH
    observe: bool  # put the observer into the ranks
    done_file: str | None  # the script makes it when training is complete
    heartbeat_file: str | None  # the script touches it while it is well
    nan_pattern: str | None  # None for our own patterns
    progress_pattern: str | None  # likewise


class RunNote(TypedDict):
    """Lies with each attempt on each of its nodes, so that the journal can be made again."""

    identity: dict[str, str]  # a hash of each setting that makes a run this run
    hosts: list[str]  # by node rank; in a large run, empty on most hosts
    started: float  # the time of day on the orchestrator
    launch: int  # the number of the first attempt since the run was last started by request
    code: str | None  # as in Job
    datasets: dict[str, str]  # the digest of each staged dataset that it reads, by its path
    checkpoint_folder: str | None  # the full path of checkpoint_dir, which the node fills in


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
    running: bool  # the recorded attempt's keeper is alive
    claimed: bool  # a supervisor is connected
    node_rank: int | None  # from torchrun's command line; None if no torchrun is running


class Survey(TypedDict):
    """What a node has to offer a run. The orchestrator judges it."""

    gpus: int  # how many it has
    gpu_users: list[str]  # processes on them that are not this run's, as "python (pid 7)"
    faults: dict[str, str]  # the health check's errors: the message, by the finding's code
    inputs: list[str]  # of the paths asked about, those that exist and are no empty folder
    datasets: dict[str, str]  # the digest of each staged dataset that the job names, by its path
    cuda_problem: str | None  # torchrun's complaint; None if it finds CUDA, or was not asked
    cuda_fix: str | None  # what to do about it, if the usual advice does not apply to this node
    logind: list[str]  # settings of logind that would harm the run at logout
    other_runs: list[str]  # the names of those that are training here
    finished: bool  # a supervisor has declared a run of this name done
    succeeded: bool  # the last attempt here exited with 0 by itself
    done_file: bool  # it exists


class Ready(TypedDict):
    """A node that has no ranks of the run left, and can take an attempt."""

    address: str  # by which the other nodes reach it
    free_port: int  # for the rendezvous, should it get node rank 0
    succeeded: str | None  # the id of the last attempt here, if that exited with 0 by itself
    done_file: bool  # it exists
    has_code: bool  # at the job's version; true for a job that ships none


class _RankCounts(TypedDict):
    rank: int  # among those of all nodes
    steps: int  # optimizer steps
    collectives: int  # that it has begun; 0 also where PyTorch does not tell
    start: Start
    start_step: int  # the steps that the optimizer's state had counted; 0 if it keeps no count
    first_step_ago: float | None  # seconds; None before the first step
    last_step_ago: float | None  # likewise
    uses_trainkit: bool  # the script has imported trainkit.checkpoint
    is_exiting: bool  # Python's atexit has run, be it after success or an uncaught exception


class RankReport(_RankCounts, total=False):
    """What the observer has counted in one rank. Counts begin at 0 in each attempt."""

    # These are there once trainkit has made a save whole on every disk.
    saved_step: int
    saved_ago: float  # seconds
    needs_own_disk: bool  # neither S3 nor another host could give that save to a spare


class Hold(TypedDict):
    """A run's part in the placeholder of one host."""

    is_held: bool  # the run's file is in the placeholder's folder
    # Seconds since a placeholder pod was told to end, which an eviction and a deletion both do.
    # None if none was since the run last took its hold.
    signalled_ago: float | None


class Report(TypedDict):
    """An attempt's state on one node. It gives ages, so that no two hosts' clocks are compared."""

    launched: bool  # false if the node knows nothing of this attempt
    # torchrun has neither ended nor logged that it gave up. Also false in a `lost_report`, though
    # that node's ranks may be alive.
    running: bool
    # torchrun's, or minus the signal that killed it. A script that exits with 0 because we told it
    # to end gets -15, and a torchrun that has given up gets 1 before it exits. None while it runs,
    # and if it vanished without one, as in a reboot.
    exit_code: int | None
    # Empty without the observer, and until the ranks start. They stay listed after their end.
    ranks: list[RankReport]
    # The ids of processes that a signal or a debugger has stopped. Only a `watch` of 0 s looks.
    frozen: list[int]
    # The mtime of heartbeat_file in nanoseconds, of which only a change matters. None if there is
    # no such file.
    heartbeat: int | None
    done_file: bool  # it exists
    inspection: Inspection | None  # only if one was asked for and is new: each is sent once
    vitals: Vitals | None  # the host's health; None if `watch` was given no health options
    arrivals: Arrivals | None  # None in a `lost_report`
    hold: Hold | None  # likewise

    # The rest is read from the log, which has the output of torchrun and of this node's ranks.
    # An agent that connects late reads only the log's last 8 MiB, and knows nothing before that.
    log: str  # its path on the node
    log_size: int  # bytes
    # The last training step that it shows; until it shows one, `resumed_step`. None if it has
    # neither, or if progress_pattern has no group.
    step: int | None
    first_step: int | None  # the first step shown; None again if that turns out to be no training
    resumed_step: int | None  # where a message or a progress bar says it resumed; else None
    loss: float | None  # the last training loss that was finite; None if it shows none
    progress: str | None  # any text that changes whenever training moves on; None until it has
    advances: int  # how often training has moved on
    # It last did at most so many seconds ago. None if it never has, or if that was before this
    # agent began to read.
    advanced_within: float | None
    nan: bool  # it reports a NaN plainly enough to end a running attempt
    # Of the faults that it shows, the likeliest root: "cuda_oom", say. A fault is forgotten after
    # three more steps, except a reported NaN. "killed" is a signal that nothing else explains,
    # "none" is no fault, and "node_lost" is a `lost_report`.
    cause: Cause | Literal["node_lost"]
    # That fault's line; else how a rank exited, or the last line that is not torchrun's own. It has
    # at most 400 characters, and secrets are masked.
    evidence: str
    warning: str | None  # the last that trainkit logged; None if there is none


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
        inspection=None,
        vitals=None,
        arrivals=None,
        hold=None,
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


class AgentCalls(Protocol):
    """All that an agent can be asked. Each call can be repeated safely. Times are in seconds.

    A call that fails raises FleetError. Its code is run_doubled if another orchestrator has a run
    of this name on the node.
    """

    def greet(self) -> None:
        """Does nothing. The answer shows that the node is there."""

    def recall(self) -> Recalled:
        """What is here of a run of this name, whoever started it."""

    def survey(
        self, *, job: Job, health: HealthOptions, probe_cuda: bool, inputs: list[str]
    ) -> Survey:
        """A thorough look, which disturbs nothing that runs. `inputs` are paths to look for."""

    def prepare(self, *, job: Job, datasets: dict[str, str], patience: float) -> Ready:
        """Clears what is left of the run's last attempt, and checks that the next can start."""

    def has_code(self, *, digest: str | None) -> bool:
        """Whether the run's code is here at this version. True for None."""

    def install_code(self, *, digest: str, archive: str) -> str | None:
        """`archive` is a .tar.gz in base64. Returns where it moved files that were in the way."""

    def launch(
        self, *, attempt_id: str, command: list[str], env: dict[str, str], job: Job, note: RunNote
    ) -> str:
        """Starts the attempt, unless it has started before. Returns the path of its log."""

    def watch(
        self,
        *,
        attempt_id: str,
        seconds: float,
        job: Job,
        under_way: bool,
        inspect: bool = False,
        ask_nccl: bool = False,
        health: HealthOptions | None = None,
    ) -> Report:
        """Answers after `seconds`, or as soon as the attempt ends or takes one of its first steps.

        `under_way` says that the ranks have started up, so that a standby would not slow them.
        `inspect` asks for inspections of the ranks, and `ask_nccl` for NCCL's own view in them.
        `health` asks for the host's vitals.
        """

    def ask_to_stop(self, *, attempt_id: str, signal_name: str, grace: float) -> None:
        """Signals the ranks once, and waits up to `grace` for their end. It kills nothing."""

    def clear(self, *, attempt_id: str, patience: float) -> None:
        """Ends the attempt's processes, and returns only when they have let go of their GPUs.

        Raises rank_unkillable if that takes more than `patience`.
        """

    def hold(self, *, across_restart: bool) -> str:
        """Keeps the placeholder pod alive, and returns the folder that it watches.

        A hold `across_restart` outlives `release`, and ends with the next plain hold.
        """

    def look_at_hold(self) -> Hold:
        """What a Report has of it, for a host without ranks."""

    def let_go(self) -> Hold:
        """Ends the hold, unless the run has ranks here."""

    def release(self, *, finished: bool, patience: float) -> None:
        """The run is over: clears its last attempt, and frees its memory and its hold.

        `finished` tells an orchestrator without the journal not to train it again.
        """

    def checkpoints(
        self, *, session: Session, request: str, arguments: Mapping[str, object]
    ) -> object:
        """Passes on one of the CheckpointCalls of checkpoints/protocol.py."""

    def carry(self, *, job: Job, request: str, arguments: Mapping[str, object]) -> object:
        """Passes on one of the CarryCalls of moves/protocol.py."""


@dataclass(frozen=True)
class Call(Generic[Service, Reply]):
    """A method of `Service` with its arguments, ready to be sent. Make one with `call_to`."""

    name: str
    arguments: Mapping[str, object]


def call_to(
    method: Callable[Concatenate[Service, Parameters], Reply],
    /,
    *_by_position: Parameters.args,
    **arguments: Parameters.kwargs,
) -> Call[Service, Reply]:
    """mypy checks the arguments and the use of the reply as if the method were called here."""
    return Call(method.__name__, arguments)


class Sender(TypedDict):
    """On whose behalf an agent acts."""

    run: str  # its name
    run_id: str  # empty for one who only asks what is there
    owner: str  # tells a journal from one that was made anew for the same run
    check_mode: bool  # it asks only for a survey, which must leave nothing on the node


class RequestLine(Sender):
    """One line of JSON on the agent's stdin."""

    number: int  # counts the requests of a link
    call: str  # the name of one of the AgentCalls
    arguments: Mapping[str, object]


class _Numbered(TypedDict):
    number: int  # of the request


class ReplyLine(_Numbered, total=False):
    """One line of JSON on the agent's stdout, after REPLY_PREFIX. It has one of these two keys."""

    result: object  # what the call returned
    finding: FindingDict  # why it failed
