"""Counts what a rank and its descendants have done, less what goes on in a hung rank too."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...observer.gpufleet_observer import mailbox
from ..protocol import Work
from . import procfs
from .procfs import Task

# Threads that poll or beat, by the start of their names. The observer has NCCL name its own.
_POLLERS = (mailbox.THREAD_NAME, "gloo_", "pt_gloo", "pt_nccl", "pt_tcpstore", "NCCL ", "cuda")


class Process(NamedTuple):
    whole: Task
    threads: list[Task]  # the main one first


class _Done(NamedTuple):
    cpu: float
    read: int
    written: int
    page_faults: int


def work_of(
    rank: Process, loaders: list[Process], other_children: list[Process], network: Mapping[int, int]
) -> Work:
    """`network` has the bytes of each process's connections, by its id."""
    family = [rank, *loaders, *other_children]
    done = {process.whole.id: _done_by(process) for process in family}
    reaped_cpu = sum(process.whole.reaped_cpu for process in family)
    children_cpu = sum(done[child.whole.id].cpu for child in other_children)
    main = _counts_of(rank.threads[0])
    return Work(
        cpu=round(done[rank.whole.id].cpu, 2),
        main_cpu=main.cpu,
        main_read=main.read,
        main_written=main.written,
        children_cpu=round(children_cpu + reaped_cpu, 2),
        loaders_cpu=round(sum(done[loader.whole.id].cpu for loader in loaders), 2),
        children_written=sum(done[child.whole.id].written for child in other_children),
        own_network=network[rank.whole.id],
        flushed=procfs.flushed(),
        read=sum(each.read for each in done.values()),
        written=sum(each.written for each in done.values()),
        network=sum(network[process.whole.id] for process in family),
        page_faults=sum(each.page_faults for each in done.values()),
        memory=sum(process.whole.memory for process in family),
    )


def _done_by(process: Process) -> _Done:
    """The whole less the pollers, as only the whole has what threads did that have since ended."""
    cpu, read, written, page_faults = _counts_of(process.whole)
    for thread in process.threads[1:]:
        if thread.name.startswith(_POLLERS):
            polling = _counts_of(thread)
            cpu -= polling.cpu
            read -= polling.read
            written -= polling.written
            page_faults -= polling.page_faults
    return _Done(cpu, read, written, page_faults)


def _counts_of(task: Task) -> _Done:
    io = procfs.numbers(task.folder, "io")
    read = io.get("rchar", 0) + io.get("read_bytes", 0)
    written = io.get("wchar", 0) + io.get("write_bytes", 0)
    return _Done(task.cpu, read, written, task.page_faults)
