# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: crash_cause
short_description: Why a training run died and how far it got, from its log
version_added: 0.1.0
description:
  - Prefers the first fault to its echoes on other ranks, and ignores faults after which training
    went on.
  - Colours, carriage returns and the line prefixes of kubectl, journalctl, srun and mpirun change
    nothing.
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
        - V(nan), V(cuda_oom), V(host_oom), V(nccl_timeout), V(network), V(gpu_fault), V(disk_full),
          V(user_error), V(rendezvous), V(bad_checkpoint), V(storage), or V(none) if the log names
          no cause.
        - V(storage) is a file system or an object store that fails, and is not merely full.
      type: str
    evidence:
      description:
        The line that shows it. A rank killed by a signal has the cause V(none), with that line
        here.
      type: str
    last_step:
      description:
        - The last training step that the log shows, counted from the start of the run.
        - The step resumed from if none followed, and V(null) if the log shows neither.
      type: int
"""

from collections.abc import Callable
from typing import TypedDict

from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.crash_log import Cause
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.filters import log_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._training_log.skimming import skim


class Diagnosis(TypedDict):
    cause: Cause  # never killed
    evidence: str  # the line that shows the cause; empty if there is none
    last_step: int | None


def crash_cause(log: object) -> Diagnosis:
    cause, evidence, last_step = skim(log_of(log, "crash_cause"))
    if cause == "killed":  # a signal alone does not say who sent it, or why
        cause = "none"
    return {"cause": cause, "evidence": evidence, "last_step": last_step}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"crash_cause": crash_cause}
