#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _repair_node
short_description: Internal; the part of a repair that runs on a host
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release. Use the playbook C(repair).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.request
"""

EXAMPLES = r"""
# Called by the playbook gpufleet.ops.repair.
"""

RETURN = r"""
# As the playbook gpufleet.ops.repair.
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import serve
from ansible_collections.gpufleet.ops.plugins.module_utils._repair.evidence import read_evidence
from ansible_collections.gpufleet.ops.plugins.module_utils._repair.readiness import read_readiness
from ansible_collections.gpufleet.ops.plugins.module_utils._repair.reboot import (
    read_boot,
    reboot_from,
)

SERVED = (read_boot, read_evidence, read_readiness, reboot_from)
NOT_IN_CHECK_MODE = (reboot_from,)
IN_ANY_PROCESS = (read_boot,)


def main() -> None:
    module = AnsibleModule(
        {"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True
    )
    serve(module, *SERVED, not_in_check_mode=NOT_IN_CHECK_MODE)


if __name__ == "__main__":
    main()
