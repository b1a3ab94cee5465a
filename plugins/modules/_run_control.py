#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _run_control
short_description: Internal; the part of supervised_run that runs on the orchestrator or a node
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release. Use M(gpufleet.ops.supervised_run).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.request
"""

EXAMPLES = r"""
# Called by gpufleet.ops.supervised_run.
"""

RETURN = r"""
# What the function that the request names returns.
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import serve
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import (
    control,
    out_list,
    status,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.moves import (
    control as moves,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import log_tail

IN_ANY_PROCESS = (*out_list.SERVED, status.info, status.all_runs)
SERVED = (
    *IN_ANY_PROCESS,
    control.start,
    control.stop,
    control.await_news,
    *moves.SERVED,
    log_tail.tail,
)


def main() -> None:
    module = AnsibleModule(
        {"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True
    )
    serve(module, *SERVED)


if __name__ == "__main__":
    main()
