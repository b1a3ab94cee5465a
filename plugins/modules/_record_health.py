#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _record_health
short_description: Internal; adds the roles' health checks to the nodes' history
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release.
    See M(gpufleet.ops.node_history_info).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
options:
  health_from:
    description: The variable in which each host has its result of M(gpufleet.ops.gpu_health_info).
    type: str
    required: true
  kubernetes:
    description: Whether to write Kubernetes Events, where there is a cluster.
    type: bool
    default: true
"""

EXAMPLES = r"""
# Called by the roles gpu_node and audit.
"""

RETURN = r"""
lines:
  description: The repeat offenders, for people.
  returned: always
  type: list
  elements: str
findings:
  description: Warnings, for what could not be recorded.
  returned: always
  type: list
  elements: dict
"""
