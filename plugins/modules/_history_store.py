#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _history_store
short_description: Internal; keeps the nodes' history on the orchestrator
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release.
    Use M(gpufleet.ops.node_history_info).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.request
"""

EXAMPLES = r"""
# Called by gpufleet.ops.node_history_info, and by the tasks that add to the history.
"""

RETURN = r"""
# What the function that the request names returns.
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import serve
from ansible_collections.gpufleet.ops.plugins.module_utils._history import store

SERVED = store.SERVED


def main() -> None:
    module = AnsibleModule(
        {"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True
    )
    serve(module, *SERVED)


if __name__ == "__main__":
    main()
