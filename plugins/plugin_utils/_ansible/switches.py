"""Lets a role skip a task once for all hosts. Skipped host by host, it costs a worker for each."""

from __future__ import annotations

from ansible.errors import AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean

from .running_task import RunningTask, Variables


def off_on_all(switches: list[str], hosts: list[str], task: RunningTask) -> list[str]:
    off = list(switches)
    for host in hosts:
        variables = task.variables_of(host)
        off = [name for name in off if _is_off(variables, name)]
    return off


def _is_off(variables: Variables, name: str) -> bool:
    try:
        return not boolean(variables.get(name))
    except (AnsibleError, TypeError):
        return False  # that host's own worker decides, and fails no other
