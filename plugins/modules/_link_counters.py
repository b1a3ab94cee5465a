#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _link_counters
short_description: Internal; tells a host's link counters of our maintenance
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release.
    Use M(gpufleet.ops.node_maintenance).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
options:
  request:
    description:
      What to do, as JSON in base64.
    type: str
    required: true
"""

EXAMPLES = r"""
# Called by gpufleet.ops.node_maintenance.
"""

RETURN = r"""
# Nothing for users.
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import serve
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.link_memory import (
    mark_maintenance,
)


def main() -> None:
    module = AnsibleModule(
        {"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True
    )
    if module.check_mode:
        module.exit_json(changed=False)
    serve(module, mark_maintenance)


if __name__ == "__main__":
    main()
