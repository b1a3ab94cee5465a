# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_summary
short_description: A few lines on what the roles found and did
version_added: 0.1.0
description:
  - Summarises nodes, datasets, queues, runtimes, the checks and runs, from registered results.
  - The wording is for people and may change.
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: hostvars, active
options:
  _input:
    description: All the play's hosts.
    type: list
    elements: str
    required: true
  hostvars:
    description: Ansible's C(hostvars).
    type: dict
    required: true
  active:
    description: The hosts that have not failed.
    type: list
    elements: str
    required: true
  registered:
    description: The variables that hold the results. The defaults are those of our roles.
    type: dict
    suboptions:
      health:
        description: Each host's result of M(gpufleet.ops.gpu_health_info).
        type: str
        default: gpu_node_checked
      labels:
        description: The result of M(gpufleet.ops.node_labels), which names the missing Nodes.
        type: str
        default: gpu_node_labelled
      datasets:
        description: Each host's list of results of M(gpufleet.ops.dataset_stage).
        type: str
        default: datasets_results
      queues:
        description: The result of a loop over M(gpufleet.ops.volcano_queue).
        type: str
        default: scheduling_queues_result
      runtimes:
        description: The result of a loop over M(gpufleet.ops.training_runtime).
        type: str
        default: scheduling_runtimes_result
      burn:
        description: Each host's result of M(gpufleet.ops.gpu_burn_check).
        type: str
        default: nccl_validate_burn_result
      nccl:
        description: Each host's result of M(gpufleet.ops.nccl_check).
        type: str
        default: nccl_validate_result
      nccl_off:
        description: True where the NCCL check had its turn, but is turned off.
        type: str
        default: nccl_validate_off
      runs:
        description: The results of loops over M(gpufleet.ops.supervised_run), the latest last.
        type: list
        elements: str
        default: [training_started, training_ended]
      jobs:
        description: The results of loops over M(gpufleet.ops.train_job) or M(gpufleet.ops.tf_job).
        type: list
        elements: str
        default: [training_train_jobs_result, training_tf_jobs_result]
  audited:
    description:
      - The C(health) that M(gpufleet.ops.fleet_report) returned, which knows the Nodes' state too.
      - Without it, health is judged by the registered results alone.
    type: dict
"""

EXAMPLES = r"""
lines: "{{ ansible_play_hosts_all | gpufleet.ops.fleet_summary(hostvars, ansible_play_hosts) }}"
"""

RETURN = r"""
_value:
  description: The lines.
  type: list
  elements: str
"""

from collections.abc import Callable, Iterable, Mapping
from typing import cast

from ansible.errors import AnsibleFilterError
from ansible.module_utils.common.yaml import yaml_load

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import (
    AnsibleData,
    HostVariables,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.host_variables import (
    variables_by_host,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.health import HostsByHealth
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.summary import (
    Registered,
    summary,
)


def fleet_summary(
    hosts: Iterable[str],
    hostvars: Mapping[str, HostVariables],
    active: Iterable[str],
    registered: AnsibleData | None = None,
    audited: HostsByHealth | None = None,
) -> list[str]:
    variables = variables_by_host(hosts, hostvars)
    return summary(variables, set(active), _with_defaults(registered or {}), audited)


def _with_defaults(given: AnsibleData) -> Registered:
    documented = yaml_load(DOCUMENTATION)["options"]["registered"]["suboptions"]
    for key in given:
        if key not in documented:
            known = ", ".join(documented)
            raise AnsibleFilterError(f"registered has no key {key}. Its keys are {known}.")
    defaults = {key: option["default"] for key, option in documented.items()}
    return cast(Registered, {**defaults, **given})


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"fleet_summary": fleet_summary}
