#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _dataset_node
short_description: Internal; the part of dataset_stage that runs on a host
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release. Use M(gpufleet.ops.dataset_stage).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.request
"""

EXAMPLES = r"""
# Called by gpufleet.ops.dataset_stage.
"""

RETURN = r"""
# As gpufleet.ops.dataset_stage.
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import serve
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import node

SERVED = (
    node.inspect,
    node.inspect_each,
    node.owners_with_share,
    node.make_room,
    node.start,
    node.poll,
    node.remove,
)


def main() -> None:
    module = AnsibleModule(
        {"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True
    )
    serve(module, *SERVED)


if __name__ == "__main__":
    main()
