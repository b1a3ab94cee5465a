# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: crash_cause
short_description: Why a training run died, from its log
version_added: 0.1.0
description:
  - Prefers the first fault to its echoes on other ranks, and ignores faults after which training went on.
author: The gpufleet.ops maintainers (!UNKNOWN)
options:
  _input:
    description: The log.
    type: str
    required: true
"""

EXAMPLES = r"""
cause: "{{ (lookup('ansible.builtin.file', 'train.log') | gpufleet.ops.crash_cause).cause }}"
"""

RETURN = r"""
_value:
  description: The diagnosis.
  type: dict
  contains:
    cause:
      description:
        - V(nan), V(cuda_oom), V(host_oom), V(nccl_timeout), V(network), V(gpu_fault), V(disk_full), V(user_error),
          V(rendezvous), V(bad_checkpoint), or V(none) if the log names no cause.
      type: str
    evidence:
      description: The line that shows it. A rank killed by a signal has the cause V(none), with that line here.
      type: str
"""

from typing import Any

from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.crash_log import CrashLog
from ansible_collections.gpufleet.ops.plugins.plugin_utils._filters import lines_of


def crash_cause(log: Any) -> dict[str, str]:
    cause, evidence = CrashLog.of(lines_of(log, "crash_cause")).cause()
    return {"cause": "none" if cause == "killed" else cause, "evidence": evidence}


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"crash_cause": crash_cause}
