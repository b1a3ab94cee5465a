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
  - gpufleet.ops.request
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

SERVED = (mark_maintenance,)
NOT_IN_CHECK_MODE = SERVED


def main() -> None:
    module = AnsibleModule(
        {"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True
    )
    serve(module, *SERVED, not_in_check_mode=NOT_IN_CHECK_MODE)


if __name__ == "__main__":
    main()
