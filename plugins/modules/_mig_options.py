#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _mig_options
short_description: Internal; gathers the options for the role gpu_node's change of MIG layouts
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release. See M(gpufleet.ops.mig_config).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
options: {}
"""

EXAMPLES = r"""
# Called by the role gpu_node.
"""

RETURN = r"""
options:
  description: Every host's layout, with the settings of the first host that has one.
  returned: if a host in a cluster has C(gpu_mig_config)
  type: dict
"""
