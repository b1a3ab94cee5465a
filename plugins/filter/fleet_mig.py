# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_mig
short_description: The MIG layouts that the inventory asks for, ready for mig_config
version_added: 0.1.0
description:
  - Collects each host's C(gpu_mig_config), and the compute processes in its facts.
  - A host without GPU facts is left out, as nothing says that its GPUs are idle.
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: hostvars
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
"""

EXAMPLES = r"""
nodes: "{{ (ansible_play_batch | gpufleet.ops.fleet_mig(hostvars)).nodes }}"
"""

RETURN = r"""
_value:
  description: The options C(nodes) and C(busy) of M(gpufleet.ops.mig_config).
  type: dict
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TypedDict

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import (
    HostVariables,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.hardware import HardwareFacts
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_output import gpu_processes
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.nodes import node_name
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.host_variables import (
    variables_of,
)


class FleetMig(TypedDict):
    nodes: dict[str, str]  # the layout for each Node
    busy: dict[str, list[str]]  # the compute processes on each of those


def fleet_mig(hosts: Iterable[str], hostvars: Mapping[str, HostVariables]) -> FleetMig:
    options = FleetMig(nodes={}, busy={})
    for host in hosts:
        variables = variables_of(host, hostvars)
        layout = variables.get("gpu_mig_config")
        facts: HardwareFacts = variables.get("ansible_facts", {}).get("gpufleet", {})
        if layout and facts.get("gpus"):
            node = node_name(host, variables)
            options["nodes"][node] = layout
            options["busy"][node] = gpu_processes(facts)
    return options


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"fleet_mig": fleet_mig}
