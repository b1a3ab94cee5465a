# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: gpu_labels
short_description: The Kubernetes labels that a host's hardware calls for
version_added: 0.1.0
description:
  - Gives C(gpu.vendor), C(gpu.model), C(gpu.mem), C(gpu.count), C(gpu.mig), C(gpu.mig.profile) and
    C(gpu.rdma).
  - Where the cards or their MIG slices differ, the value is V(mixed). What the driver does not
    report gets no label.
author: The gpufleet.ops maintainers (!UNKNOWN)
options:
  _input:
    description: C(ansible_facts.gpufleet), from M(gpufleet.ops.gpu_facts).
    type: dict
    required: true
  role:
    description: The value of C(gpu.role).
    type: str
  pool:
    description: The value of C(gpu.pool).
    type: str
  rack:
    description: The value of C(gpu.rack).
    type: str
"""

EXAMPLES = r"""
labels: "{{ ansible_facts.gpufleet | gpufleet.ops.gpu_labels(pool='train') }}"
"""

RETURN = r"""
_value:
  description: The labels and their values.
  type: dict
"""

from collections.abc import Callable, Mapping

from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.hardware import HardwareFacts
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.labels import (
    hardware_labels,
    inventory_labels,
)


def gpu_labels(
    facts: HardwareFacts, role: object = None, pool: object = None, rack: object = None
) -> dict[str, str]:
    if not isinstance(facts, Mapping) or not facts.get("gpus"):
        raise AnsibleFilterError(
            "gpu_labels needs ansible_facts.gpufleet from a gpu_facts task that found GPUs."
        )
    return {**hardware_labels(facts), **inventory_labels(role=role, pool=pool, rack=rack)}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"gpu_labels": gpu_labels}
