#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: volcano_topology
short_description: Describe the racks to Volcano
version_added: 0.1.0
description:
  - Makes a HyperNode of tier 1 for each rack, and one of tier 2 over them. A rack is the nodes
    under one leaf switch.
  - It refuses if a gang or a runtime with a hard topology fits now and would then not.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
  - gpufleet.ops.scheduling
options:
  nodes:
    description:
      The rack of each Node. Give all of them, as those that are left out leave the topology.
    type: dict
    default: {}
  name:
    description:
      The spine's name, with which the racks' names start. Give each separate fabric its own.
    type: str
    default: fabric
  state:
    description: V(absent) removes the fabric's HyperNodes.
    type: str
    choices: [present, absent]
    default: present
  adopt:
    description: Take over HyperNodes of these names that someone else made or edited.
    type: bool
    default: false
  force:
    description: Go ahead although a gang would stop fitting.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Describe two racks
  gpufleet.ops.volcano_topology:
    nodes: {gpu-01: a, gpu-02: a, gpu-03: b, gpu-04: b}
  delegate_to: localhost
  run_once: true
"""

RETURN = r"""
hypernodes:
  description: The HyperNodes, the spine last.
  returned: success
  type: list
  elements: dict
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from typing import cast

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import finish
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.config import CONNECTION_OPTIONS
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.options import (
    VOLCANO_OPTIONS,
    TopologyOptions,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.topology import (
    TopologyResult,
    ensure_topology,
)


def run(options: TopologyOptions, check_mode: bool) -> TopologyResult:
    return ensure_topology(Api.of(options), options, check_mode=check_mode)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **CONNECTION_OPTIONS,
            **VOLCANO_OPTIONS,
            "nodes": {"type": "dict", "default": {}},
            "name": {"type": "str", "default": "fabric"},
            "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
            "adopt": {"type": "bool", "default": False},
            "force": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    options = cast(TopologyOptions, module.params)
    finish(module, lambda: run(options, module.check_mode))


if __name__ == "__main__":
    main()
