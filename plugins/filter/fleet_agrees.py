# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_agrees
short_description: Whether all hosts have the same value for a list
version_added: 0.1.0
description:
  - A task with C(run_once) reads one host's variables, and would ignore what the others declare.
  - A host that does not set the variable has an empty list.
  - C(hostvars) lacks the play's variables, so a value that names one is compared by that name.
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: hostvars, variable
options:
  _input:
    description: The hosts' inventory names.
    type: list
    elements: str
    required: true
  hostvars:
    description: Ansible's C(hostvars).
    type: dict
    required: true
  variable:
    description: The variable's name.
    type: str
    required: true
"""

EXAMPLES = r"""
alike: "{{ ansible_play_batch | gpufleet.ops.fleet_agrees(hostvars, 'gpufleet_queues') }}"
"""

RETURN = r"""
_value:
  description: Whether no two hosts differ.
  type: bool
"""

from collections.abc import Callable, Iterable, Mapping

from ansible.template import accept_lazy_markers
from jinja2 import Undefined

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import HostVariables
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.alike_hosts import AlikeHosts
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.host_variables import (
    as_written,
    variables_of,
)


@accept_lazy_markers
def fleet_agrees(
    hosts: Iterable[str], hostvars: Mapping[str, HostVariables], variable: str
) -> bool:
    values: list[object] = []
    alike = AlikeHosts([variable])
    for host in hosts:
        variables = variables_of(host, hostvars)
        written = as_written(variables)
        if written and not alike.is_first_of_its_kind(written):
            continue
        value = variables.get(variable, [])
        if isinstance(value, Undefined):  # it names a variable of the play, which hostvars lacks
            value = []
        values.append(_comparable(value))
    return all(value == values[0] for value in values[1:])


def _comparable(value: object) -> object:
    """Plain data, as comparing what is undefined raises."""
    if isinstance(value, Undefined):
        return ("undefined", value._undefined_message)
    if isinstance(value, Mapping):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_comparable(item) for item in value]
    return value


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"fleet_agrees": fleet_agrees}
