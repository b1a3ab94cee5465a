# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: nccl_verdict
short_description: Which path NCCL's data took, from its debug output
version_added: 0.1.0
description:
  - Reads the output of a job run with C(NCCL_DEBUG=INFO), from NCCL 2.8 on.
  - Only channel lines count. C(Using network IB) says what NCCL chose, not what it used.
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
transport: "{{ (lookup('ansible.builtin.file', 'job.log') | gpufleet.ops.nccl_verdict).transport }}"
"""

RETURN = r"""
_value:
  description: The verdict.
  type: dict
  contains:
    transport:
      description:
        - The worst path of any channel between nodes; V(nvlink), V(gdrdma), V(rdma) (through host
          memory) or V(socket).
        - V(socket) is TCP, also through Libfabric or another plugin.
        - V(nvlink) is multi-node NVLink. No adapter carried it, so it proves nothing of RDMA.
        - V(intra_node) if no channel left its node, and V(unknown) if the log shows none.
      type: str
    error:
      description: Whether NCCL reported an error. It can do so after setting up its channels.
      type: bool
    nccl_version:
      description: The version, or V(null).
      type: str
    channels:
      description: How many channel lines named each transport.
      type: dict
    findings:
      description: Each with C(code), C(severity), C(host), C(message) and C(fix).
      type: list
      elements: dict
"""

from collections.abc import Callable

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.filters import log_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.debug_log import (
    DebugLog,
    LogVerdict,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.skimming import Skimmer


def nccl_verdict(log: object) -> LogVerdict:
    debug_log = DebugLog()
    Skimmer(debug_log).read(log_of(log, "nccl_verdict"))
    return debug_log.verdict()


class FilterModule:
    def filters(self) -> dict[str, Callable[[object], LogVerdict]]:
        return {"nccl_verdict": nccl_verdict}
