"""Reads `hostvars` for a whole fleet.

Ansible gathers a host's variables anew at each `hostvars[host]`, and looks for templates in all
of a value whenever it is read. For a health result, that costs more than any work that we do on it.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ansible.vars.hostvars import HostVars, HostVarsVars

from ...module_utils._common.foreign import AnsibleData, HostVariables

# Ansible marks a template, a secret or a deprecated value by giving it a subclass.
_PLAIN_TYPES = frozenset((str, int, float, bool, type(None)))

_read_in_this_worker: dict[str, HostVariables] = {}


def variables_by_host(
    hosts: Iterable[str], hostvars: Mapping[str, HostVariables]
) -> dict[str, HostVariables]:
    return {host: variables_of(host, hostvars) for host in hosts}


def variables_of(host: str, hostvars: Mapping[str, HostVariables]) -> HostVariables:
    """As `hostvars[host]`. Do not change the values, which may be Ansible's own."""
    is_ansibles = isinstance(hostvars, HostVars)
    if is_ansibles and host in _read_in_this_worker:
        return _read_in_this_worker[host]
    variables = hostvars[host]
    if not isinstance(variables, HostVarsVars):
        return variables
    quick = _Variables(variables)
    # A worker lives for one task, and sees the variables as they were when it was forked.
    if is_ansibles and multiprocessing.parent_process():
        _read_in_this_worker[host] = quick
    return quick


def as_written(variables: HostVariables) -> AnsibleData | None:
    """With no template evaluated. None unless `variables_of` has them from Ansible."""
    if isinstance(variables, _Variables):
        return variables.written
    return None


class _Variables(HostVariables):
    def __init__(self, evaluated: HostVarsVars) -> None:
        self.written = evaluated._vars
        self._evaluated = evaluated
        self._plain_names: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        value = self.written[name]
        if name in self._plain_names or _is_plain(value):
            self._plain_names.add(name)
            return value
        return self._evaluated[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.written)

    def __len__(self) -> int:
        return len(self.written)


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return all(map(_is_plain, value.values()))
    if kind is list:
        return all(map(_is_plain, value))
    return kind in _PLAIN_TYPES
