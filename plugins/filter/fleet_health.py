# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_health
short_description: The health of a whole fleet, with the nodes that differ from their pool
version_added: 0.1.0
description:
  - Joins the hosts' results of M(gpufleet.ops.gpu_health_info).
  - A host is unhealthy if it lacks a fabric port that works on most like hosts of its C(gpu_pool).
  - Within each pool it also names the hosts whose driver, GPUs, firmware, fabric port names or
    rates are not the usual ones. That does not change a host's health.
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: hostvars, registered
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
  registered:
    description: The variable in which each host has its result.
    type: str
    default: gpu_node_checked
"""

EXAMPLES = r"""
report: "{{ (ansible_play_hosts_all | gpufleet.ops.fleet_health(hostvars, 'checked')).lines }}"
"""

RETURN = r"""
_value:
  description: The fleet's health.
  type: dict
  contains:
    hosts:
      description:
        The hosts that are V(healthy), V(degraded), V(unhealthy), and V(unknown) for lack of a
        result.
      type: dict
    findings:
      description: Those of all the hosts, and one for each difference from a pool.
      type: list
      elements: dict
    labels:
      description: C(gpu.health) for each Node, ready for M(gpufleet.ops.node_labels).
      type: dict
    revised:
      description:
        The C(health) and C(findings) of each host whose pool changes its own verdict.
      type: dict
    lines:
      description: A report for people.
      type: list
      elements: str
"""

from collections.abc import Callable, Iterable, Mapping

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import HostVariables
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.host_variables import (
    variables_by_host,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._gpu.fleet_health import (
    FleetHealth,
    health_of_fleet,
)


def fleet_health(
    hosts: Iterable[str],
    hostvars: Mapping[str, HostVariables],
    registered: str = "gpu_node_checked",  # for users' playbooks; our roles pass their own
) -> FleetHealth:
    return health_of_fleet(variables_by_host(hosts, hostvars), registered)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"fleet_health": fleet_health}
