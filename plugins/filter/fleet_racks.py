# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_racks
short_description: The rack of each host's Node
version_added: 0.1.0
description:
  - Gives the C(nodes) of M(gpufleet.ops.volcano_topology), from C(gpu_rack) and C(k8s_node_name).
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: hostvars
options:
  _input:
    description: The hosts' names.
    type: list
    elements: str
    required: true
  hostvars:
    description: Ansible's C(hostvars).
    type: dict
    required: true
"""

EXAMPLES = r"""
racks: "{{ groups['gpu_nodes'] | gpufleet.ops.fleet_racks(hostvars) }}"
"""

RETURN = r"""
_value:
  description: The rack by Node, or V(null) for a host that has none.
  type: dict
"""

from collections.abc import Callable, Iterable, Mapping

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import (
    HostVariables,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.nodes import node_name
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.host_variables import (
    variables_of,
)


def fleet_racks(
    hosts: Iterable[str], hostvars: Mapping[str, HostVariables]
) -> dict[str, str | int | None]:
    racks = {}
    for host in hosts:
        variables = variables_of(host, hostvars)
        racks[node_name(host, variables)] = variables.get("gpu_rack")
    return racks


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"fleet_racks": fleet_racks}
