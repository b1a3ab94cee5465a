"""Lets a role's run_once task reach each host as a task of that host's own would.

Ansible evaluates a keyword such as `become: "{{ needs_sudo }}"` only for the host that runs it.
"""

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleError
from ansible.module_utils.common.sentinel import Sentinel
from ansible.playbook.task import Task
from ansible.template import trust_as_template

from ...module_utils._common.foreign import AnsibleData
from .nested_play import LOGIN_KEYWORDS
from .running_task import RunningTask

_VARIABLE = "gpufleet_nested_keywords"


def connect_as_each_would(action: Any, task: RunningTask, hosts: list[str]) -> list[str]:
    """For the keywords that the task inherits. Returns the hosts whose own can be evaluated."""
    unevaluated = Task(block=action._task._parent)
    by_host = {}
    for host in hosts:
        try:
            by_host[host] = _evaluated(unevaluated, task.variables_of(host).templar)
        except AnsibleError:
            continue  # the host's next task fails for the same reason, and names it

    variable_manager = action._task.get_variable_manager()
    for host, keywords in by_host.items():
        variable_manager.set_nonpersistent_facts(host, {_VARIABLE: keywords})
    for name in LOGIN_KEYWORDS:
        values = [keywords.get(name) for keywords in by_host.values()]
        if any(value != values[0] for value in values):
            lookup = "{{ " + f"{_VARIABLE}.get({name!r}, omit)" + " }}"
            setattr(action._task, name, trust_as_template(lookup))
    return list(by_host)


def _evaluated(task: Task, templar: Any) -> AnsibleData:
    keywords = {}
    for name in LOGIN_KEYWORDS:
        value = task.post_validate_attribute(name, templar=templar._engine)
        if value is not Sentinel and value is not None:
            keywords[name] = value
    if "environment" in keywords:  # Ansible has merged it, and put a list around it
        (keywords["environment"],) = keywords["environment"]
    return keywords
