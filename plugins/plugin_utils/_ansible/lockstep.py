"""Which hosts Ansible is running a task on, and which time this is.

No variable says so: `ansible_play_batch` also has the hosts that did not come to an include, a
rescue or a handler. But a worker is forked from the linear strategy's loop, and inherits its stack.
"""

from __future__ import annotations

import inspect
import multiprocessing
from dataclasses import dataclass

from ansible.plugins.strategy.linear import StrategyModule


@dataclass(frozen=True)
class Lockstep:
    hosts: list[str]  # each gets a worker, in this order, unless the task has run_once
    number: int  # the same in all those workers, and another whenever the task comes again


def current_lockstep() -> Lockstep | None:
    """In a worker. None under a strategy that does not keep the hosts at the same task."""
    frame = inspect.currentframe()
    while frame is not None and not _is_linear_loop(frame.f_code):
        frame = frame.f_back
    if frame is None:
        return None
    hosts = [str(host.name) for host, _task in frame.f_locals["host_tasks"]]
    own_position = hosts.index(frame.f_locals["host"].name)
    own_number = multiprocessing.current_process()._identity[-1]  # counts the workers
    return Lockstep(hosts, number=own_number - own_position)


def _is_linear_loop(code: object) -> bool:
    """By value, as Ansible's plugin loader may have loaded the file a second time."""
    return code == StrategyModule.run.__code__
