#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_labels
short_description: Label a whole fleet of Kubernetes Nodes in one task
version_added: 0.1.0
description:
  - Patches the Nodes that differ, and removes the labels of this O(scope) that no longer apply to
    them.
  - Other labels, and Nodes that O(nodes) does not name, are left alone. No Node is ever created.
  - A Node that is missing or cannot be labelled fails the task after all the others are done.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
options:
  nodes:
    description: For each Node's name, all the labels that it should have in this O(scope).
    type: dict
    required: true
  scope:
    description:
      - Whose labels these are. Tasks with different scopes never remove each other's labels.
      - The collection's roles use scopes that start with V(gpu).
    type: str
    default: default
  adopt:
    description:
      Take over a label that someone else set to another value. Without it, that label is a finding.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Mark the nodes of a team
  gpufleet.ops.node_labels:
    scope: teams
    nodes:
      gpu01: {team: vision}
      gpu02: {team: speech}
      gpu03: {}  # loses its team
  delegate_to: localhost
  run_once: true
"""

RETURN = r"""
changed_nodes:
  description: The Nodes whose labels changed, or would in check mode.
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
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.config import CONNECTION_OPTIONS
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.labels import (
    LabelResult,
    NodeLabelsOptions,
    label_nodes,
)


def run(options: NodeLabelsOptions, check_mode: bool) -> LabelResult:
    return label_nodes(
        Api.of(options),
        options["nodes"],
        options["scope"],
        adopt=options["adopt"],
        check_mode=check_mode,
    )


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **CONNECTION_OPTIONS,
            "nodes": {"type": "dict", "required": True},
            "scope": {"type": "str", "default": "default"},
            "adopt": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: run(module.params, module.check_mode))


if __name__ == "__main__":
    main()
