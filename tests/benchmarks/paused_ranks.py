"""Simulated ranks in a pause, as an agent would inspect them. The tests use them too."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import cast

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.protocol import (
    INSPECT_EVERY,
    Answer,
    Child,
    Collective,
    Frame,
    Group,
    RankInspection,
    Stack,
    Wait,
    Work,
)

TORCH = "/venv/lib/python3.12/site-packages/torch"
ASLEEP = Wait(state="S", wchan="futex_wait", syscall="futex", path=None, mount=None)
RUNNING = Wait(state="R", wchan="", syscall="", path=None, mount=None)
_DEPTH = 25  # frames of a framework, between the script's own


def group(
    name: str,
    members: range,
    waits_in: str | None = None,
    *,
    number: int = 36,
    age: float = 50,
    size: int = 1024,
) -> Group:
    """Its rank waits in the collective of that number, or else has completed the one before."""
    collective = None
    if waits_in:
        is_p2p = waits_in.startswith(("send", "recv"))
        collective = Collective(
            name=waits_in, number=number, is_p2p=is_p2p, sizes=[[size]], age=age
        )
    return Group(
        name=name,
        description=name,
        backend="nccl",
        ranks=[[members.start, members.stop, members.step]],
        enqueued=number if waits_in else number - 1,
        completed=number - 1,
        waits_in=collective,
    )


def stack_at(line: int, inside: tuple[str, str] | None = None) -> Stack:
    """At that line of the script, and there perhaps inside a file and function of PyTorch."""
    frames = [Frame(file="/code/train.py", line=200, function="<module>")]
    for depth in range(_DEPTH):
        frames.append(Frame(file=f"{TORCH}/nn/modules/module.py", line=depth, function="_call"))
    frames.append(Frame(file="/code/train.py", line=line, function="step"))
    if inside:
        frames.append(Frame(file=f"{TORCH}/{inside[0]}", line=99, function=inside[1]))
    return Stack(thread="MainThread", frames=frames)


@dataclass
class PausedRank:
    """By default it sleeps at line 10, and does nothing."""

    groups: list[Group] = field(default_factory=list)
    lines: tuple[int, ...] = (10,)  # it is at each in turn
    inside: tuple[str, str] | None = None
    rates: dict[str, float] = field(default_factory=dict)  # of the counters of Work, a second
    answer: Answer = "thread"
    wait: Wait = field(default_factory=ASLEEP.copy)
    uses_cuda: bool = False
    in_empty_loop: bool = False
    spots: int = 1
    children: list[Child] = field(default_factory=list)

    def inspected(self, rank: int, at: float) -> RankInspection:
        line = self.lines[int(at // INSPECT_EVERY) % len(self.lines)]
        has_answered = self.answer == "thread"
        work = {name: self.rates.get(name, 0) * at for name in Work.__annotations__}
        work["cpu"] += work["main_cpu"]
        return RankInspection(
            rank=rank,
            pid=1000 + rank,
            answer=self.answer,
            observer_silent_for=0.2 if has_answered else at + 10,
            stacks=[stack_at(line, self.inside)] if self.answer in ("thread", "signal") else [],
            groups=self.groups if has_answered else [],
            uses_cuda=self.uses_cuda,
            in_empty_loop=self.in_empty_loop,
            spots=self.spots if has_answered else 0,
            wait=self.wait,
            work=cast(Work, work),
            children=self.children,
        )


def waiting(*groups: Group) -> PausedRank:
    """As on a GPU: the CPU has run ahead to a `.item()`, where it spins."""
    return PausedRank(
        list(groups), lines=(80,), rates={"main_cpu": 1}, wait=RUNNING, uses_cuda=True
    )


def parallel_job(
    tensor: int, data: int, stages: int, culprit: int, hung: PausedRank
) -> list[PausedRank]:
    """Only the culprit's tensor group waits for it. The others wait for those, or for those."""
    stage_size = tensor * data
    culprit_stage = culprit // stage_size
    ranks = []
    for rank in range(stage_size * stages):
        stage = rank // stage_size
        first_of_tensor = rank - rank % tensor
        first_of_data = stage * stage_size + rank % tensor
        in_tensor = range(first_of_tensor, first_of_tensor + tensor)
        in_data = range(first_of_data, (stage + 1) * stage_size, tensor)
        in_pipeline = range(rank % stage_size, stage_size * stages, stage_size)

        tensor_wait = data_wait = pipeline_wait = None
        if stage != culprit_stage:
            peer = stage - 1 if stage > culprit_stage else stage + 1
            pipeline_wait = f"recv {stage}<-{peer}"
        elif culprit not in in_tensor:
            data_wait = "reduce_scatter"
        elif rank != culprit:
            tensor_wait = "all_reduce"
        groups = [
            group(f"tp{in_tensor.start}", in_tensor, tensor_wait),
            group(f"dp{in_data.start}", in_data, data_wait),
            group(f"pp{in_pipeline.start}", in_pipeline, pipeline_wait),
        ]
        if rank == culprit:
            hung.groups = groups
        ranks.append(hung if rank == culprit else waiting(*groups))
    return ranks
