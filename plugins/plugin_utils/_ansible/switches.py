"""Lets a role skip a task once for all hosts. Skipped host by host, it costs a worker for each."""

from __future__ import annotations

from typing import TypedDict

from ansible.errors import AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean

from .play_fleet import PlayFleet
from .running_task import Variables


class OnAnyHostOptions(TypedDict):
    switches: list[str]


class OnAnyHostResult(TypedDict):
    changed: bool
    unwanted: list[str]


def on_any_host(options: OnAnyHostOptions, fleet: PlayFleet) -> OnAnyHostResult:
    unwanted = options["switches"]
    for host in fleet.batch:
        variables = fleet.task.variables_of(host)
        unwanted = [name for name in unwanted if _is_off(variables, name)]
    return OnAnyHostResult(changed=False, unwanted=unwanted)


def _is_off(variables: Variables, name: str) -> bool:
    try:
        return not boolean(variables.get(name))
    except (AnsibleError, TypeError):
        return False  # that host's own worker decides, and fails no other
