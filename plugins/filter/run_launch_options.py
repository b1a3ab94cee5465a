# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: run_launch_options
short_description: The options that launch a declared run without waiting for it
version_added: 0.1.0
description:
  - Turns an entry of C(gpufleet_runs) into options of M(gpufleet.ops.supervised_run).
  - The entry's C(restart) becomes C(restart_if_changed), so that a playbook can be run again
    safely.
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: restart, shared
options:
  _input:
    description: The entry.
    type: dict
    required: true
  restart:
    description: The name of the run to restart even if it is running unchanged.
    type: str
  shared:
    description: The options that all runs share, as in C(gpufleet_training).
    type: dict
"""

EXAMPLES = r"""
options: "{{ gpufleet_runs[0] | gpufleet.ops.run_launch_options(restart='gpt') }}"
"""

RETURN = r"""
_value:
  description: The options.
  type: dict
"""

from collections.abc import Callable

from ansible.module_utils.common.validation import check_type_list
from ansible.module_utils.parsing.convert_bool import boolean

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData


def run_launch_options(
    run: AnsibleData, restart: str | None = None, shared: AnsibleData | None = None
) -> AnsibleData:
    ignored = run.get("ignore_preflight")
    if ignored is None and shared:
        ignored = shared.get("ignore_preflight")
    ignored = check_type_list(ignored or [])
    if boolean(run.get("wait"), strict=False):
        # A later task waits for the run, so the controller does outlive it.
        ignored = [*ignored, "controller_short_lived"]

    return {
        **run,
        "restart": run.get("name", "") == restart,
        "restart_if_changed": run.get("restart", run.get("restart_if_changed", False)),
        "wait": False,
        "ignore_preflight": ignored,
    }


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"run_launch_options": run_launch_options}
