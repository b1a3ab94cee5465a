#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _burn_probe
short_description: Internal; the part of gpu_burn_check that runs on a host
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release. Use M(gpufleet.ops.gpu_burn_check).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.request
"""

EXAMPLES = r"""
# Called by gpufleet.ops.gpu_burn_check.
"""

RETURN = r"""
# As gpufleet.ops.gpu_burn_check.
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._burn.on_host import read_host, run_burn
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import serve

SERVED = (read_host, run_burn)


def main() -> None:
    module = AnsibleModule(
        {"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True
    )
    serve(module, *SERVED)


if __name__ == "__main__":
    main()
