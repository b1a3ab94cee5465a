# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: planned_changes
short_description: What the roles would have changed in the cluster so far, in check mode
version_added: 0.1.0
description:
  - Gives the option C(planned) of M(gpufleet.ops.train_job) and its like.
  - It reads the results that the roles C(gpu_node), C(datasets) and C(scheduling) registered. A
    role that has not run adds nothing.
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: hostvars
options:
  _input:
    description: The names of the hosts that are still in the play.
    type: list
    elements: str
    required: true
  hostvars:
    description: Ansible's C(hostvars).
    type: dict
    required: true
  queues:
    description: In a loop over queues, the entries before this one.
    type: list
    elements: dict
    default: []
  tf_jobs:
    description: In a loop over TFJobs, the entries before this one.
    type: list
    elements: dict
    default: []
"""

EXAMPLES = r"""
planned: "{{ ansible_play_batch | gpufleet.ops.planned_changes(hostvars) }}"
"""

RETURN = r"""
_value:
  description: Its keys are C(objects), C(removed), C(labels) and C(repartitioned).
  type: dict
"""

from collections.abc import Callable, Iterable, Mapping

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import (
    AnsibleData,
    HostVariables,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.planned import Planned
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.host_variables import (
    variables_by_host,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._scheduling import dry_run


def planned_changes(
    hosts: Iterable[str],
    hostvars: Mapping[str, HostVariables],
    queues: Iterable[AnsibleData] = (),
    tf_jobs: Iterable[AnsibleData] = (),
) -> Planned:
    return dry_run.planned_changes(variables_by_host(hosts, hostvars), queues, tf_jobs)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"planned_changes": planned_changes}
