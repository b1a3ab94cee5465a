# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_labels
short_description: The labels of many hosts, ready for node_labels
version_added: 0.1.0
description:
  - Applies P(gpufleet.ops.gpu_labels#filter) to each host's facts and its C(gpu_role), C(gpu_pool) and C(gpu_rack).
  - Hosts whose GPUs could not all be read are left out, so their Nodes keep the labels that they have.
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

from collections.abc import Iterable
from typing import Any

from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.labels import (
    hardware_labels,
    inventory_labels,
    is_fully_read,
    labelled_part,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.nodes import node_name


def fleet_labels(hosts: Iterable[str], hostvars: Any) -> dict[str, dict[str, str]]:
    nodes, host_of = {}, dict[str, str]()
    for host in hosts:
        variables = hostvars[host]
        node = node_name(host, variables)
        if host_of.setdefault(node, host) != host:
            raise AnsibleFilterError(
                f"{host_of[node]} and {host} are both the Node {node}. Fix: Correct k8s_node_name."
            )
        facts = labelled_part(variables.get("ansible_facts", {}).get("gpufleet", {}))
        if is_fully_read(facts):
            placement = {name: variables.get(f"gpu_{name}") for name in ("role", "pool", "rack")}
            nodes[node] = {**hardware_labels(facts), **inventory_labels(**placement)}
    return nodes


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"fleet_labels": fleet_labels}
