# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_labels
short_description: The labels of many hosts, ready for node_labels
version_added: 0.1.0
description:
  - Applies P(gpufleet.ops.gpu_labels#filter) to each host's facts and its C(gpu_role), C(gpu_pool)
    and C(gpu_rack).
  - Hosts whose GPUs could not all be read are left out, so their Nodes keep the labels that they
    have.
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
nodes: "{{ ansible_play_batch | gpufleet.ops.fleet_labels(hostvars) }}"
"""

RETURN = r"""
_value:
  description: For each Node's name (C(k8s_node_name), or else the host's), its labels.
  type: dict
"""

from collections.abc import Callable, Iterable, Mapping

from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import (
    HostVariables,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.hardware import HardwareFacts
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.labels import (
    inventory_labels,
    labels_if_fully_read,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.nodes import node_name
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.host_variables import (
    variables_of,
)


def fleet_labels(
    hosts: Iterable[str], hostvars: Mapping[str, HostVariables]
) -> dict[str, dict[str, str]]:
    labels_by_node = {}
    host_by_node: dict[str, str] = {}
    for host in hosts:
        variables = variables_of(host, hostvars)
        node = node_name(host, variables)
        first_host = host_by_node.setdefault(node, host)
        if first_host != host:
            raise AnsibleFilterError(
                f"{first_host} and {host} are both the Node {node}. Fix: Correct k8s_node_name."
            )

        facts: HardwareFacts = variables.get("ansible_facts", {}).get("gpufleet", {})
        of_hardware = labels_if_fully_read(facts)
        if of_hardware is None:
            continue
        of_inventory = inventory_labels(
            role=variables.get("gpu_role"),
            pool=variables.get("gpu_pool"),
            rack=variables.get("gpu_rack"),
        )
        labels_by_node[node] = {**of_hardware, **of_inventory}
    return labels_by_node


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"fleet_labels": fleet_labels}
