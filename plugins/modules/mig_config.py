#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: mig_config
short_description: Change Nodes' MIG layouts through the GPU Operator, a few at a time
version_added: 0.1.0
description:
  - Asks the GPU Operator's MIG manager for each layout, and waits until the Node advertises exactly
    what it should.
  - A Node is refused if the layout does not fit its cards or its MIG strategy, or if its GPUs are
    in use. The others go on, and the task fails at the end.
  - When a change fails, no further Node is started.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
options:
  nodes:
    description:
      For each Node's name, its layout; V(all-disabled), V(all-enabled), V(all-balanced) or
      V(all-PROFILE).
    type: dict
    required: true
  max_unavailable:
    description: How many Nodes change at once; a number, or a share of O(nodes) such as V(10%).
    type: str
    default: "1"
  force:
    description:
      Change a Node although its GPUs are in use. Whatever runs on them fails, or makes the change
      fail.
    type: bool
    default: false
  busy:
    description:
      For each Node's name, what uses its GPUs outside Kubernetes. The C(gpu_node) role fills this
      in.
    type: dict
    default: {}
  custom_layouts:
    description:
      Layouts of your own MIG manager configuration, each as the slices of one card by profile.
    type: dict
    default: {}
  adopt:
    description: Change a layout that someone else chose.
    type: bool
    default: false
  timeout:
    description: Seconds for each Node, a reboot included.
    type: int
    default: 900
"""

EXAMPLES = r"""
- name: Slice two nodes
  gpufleet.ops.mig_config:
    nodes:
      gpu04: all-1g.10gb
      gpu05: half-and-quarters
    custom_layouts:
      half-and-quarters: {3g.40gb: 1, 2g.20gb: 2}
  delegate_to: localhost
  run_once: true
"""

RETURN = r"""
nodes:
  description:
    - For each Node, its C(layout), its GPU C(resources), and its C(state), which is V(unchanged),
      V(changed), V(refused), V(failed) or V(not_started).
  returned: when the cluster was reached
  type: dict
changed_nodes:
  description: The Nodes that were asked for a new layout, or would be in check mode.
  returned: when the cluster was reached
  type: list
  elements: str
findings:
  description:
    What is wrong, each with C(code), C(severity), C(host) (the Node), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import finish
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.mig.rollout import (
    MigOptions,
    MigResult,
    Rollout,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.config import CONNECTION_OPTIONS


def run(options: MigOptions, check_mode: bool) -> MigResult:
    return Rollout(Api.of(options), options).run(check_mode=check_mode)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **CONNECTION_OPTIONS,
            "nodes": {"type": "dict", "required": True},
            "max_unavailable": {"type": "str", "default": "1"},
            "force": {"type": "bool", "default": False},
            "busy": {"type": "dict", "default": {}},
            "custom_layouts": {"type": "dict", "default": {}},
            "adopt": {"type": "bool", "default": False},
            "timeout": {"type": "int", "default": 900},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: run(module.params, module.check_mode))


if __name__ == "__main__":
    main()
