# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: why_unfit
short_description: The errors for which a host should leave the play
version_added: 0.1.0
description:
  - Joins a host's own errors with those that tasks for the whole cluster had with its Node.
  - Such a task runs once, and would stop every host if it failed for one Node's fault.
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: node, cluster_results, stop_unhealthy
options:
  _input:
    description: The host's result of M(gpufleet.ops.gpu_health_info).
    type: dict
    required: true
  node:
    description: The name of the host's Node.
    type: str
  cluster_results:
    description:
      - Results whose findings name Nodes, as of M(gpufleet.ops.node_labels) and
        M(gpufleet.ops.mig_config). A task may have been skipped.
    type: list
    elements: dict
    default: []
  stop_unhealthy:
    description: Whether the host's own errors count. Those of a host without GPUs always do.
    type: bool
    default: true
"""

EXAMPLES = r"""
why: "{{ checked | gpufleet.ops.why_unfit }}"
"""

RETURN = r"""
_value:
  description: A line for each error, with its fix. It is empty if the host may go on.
  type: str
"""

from collections.abc import Callable, Iterable, Mapping

from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    errors,
    from_dicts,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.protocol import HealthResult


def why_unfit(
    checked: HealthResult,
    node: str | None = None,
    cluster_results: Iterable[AnsibleData] = (),
    stop_unhealthy: bool = True,
) -> str:
    if not isinstance(checked, Mapping) or not checked.get("health"):
        raise AnsibleFilterError("why_unfit needs the result of a gpu_health_info task that ran.")

    findings = []
    if stop_unhealthy or not checked["hardware"]["gpus"]:
        findings += from_dicts(checked["findings"])
    for result in cluster_results:
        about_nodes = from_dicts(result.get("findings", []))
        findings += [finding for finding in about_nodes if finding.host == node]
    each_once = dict.fromkeys(errors(findings))  # several tasks may have met the same fault
    return "".join(f"{error}\n" for error in each_once)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"why_unfit": why_unfit}
