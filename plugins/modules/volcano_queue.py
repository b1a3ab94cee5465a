#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: volcano_queue
short_description: Manage a Volcano queue
version_added: 0.1.0
description:
  - Creates or updates the queue by server-side apply. Fields that this module does not set are left alone.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
  - gpufleet.ops.kubernetes.object
options:
  weight:
    description: The queue's share of the cluster relative to other queues, from 1 to 65535.
    type: int
    default: 1
  reclaimable:
    description: Whether other queues may take back what this one holds beyond its share.
    type: bool
    default: true
  capability:
    description: The most that the queue may hold, by resource name. A resource that is left out has no limit.
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: Cap training at three nodes' worth
  gpufleet.ops.volcano_queue:
    name: training-queue
    capability:
      cpu: 100
      memory: 512Gi
      nvidia.com/gpu: 24
  delegate_to: localhost
  run_once: true
"""

RETURN = r"""
queue:
  description: The Queue as the API server has it, or would in check mode.
  returned: success
  type: dict
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Json
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import finish
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.reconcile import OBJECT_OPTIONS
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.queue import ensure_queue


def run(options: Json, check_mode: bool) -> Json:
    return ensure_queue(Api.of(options), options, check_mode=check_mode)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **OBJECT_OPTIONS,
            "weight": {"type": "int", "default": 1},
            "reclaimable": {"type": "bool", "default": True},
            "capability": {"type": "dict", "default": {}},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: run(module.params, module.check_mode))


if __name__ == "__main__":
    main()
