#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _on_any_host
short_description: Internal; tells which of a role's switches are on for any host
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release.
  - Unlike C(hostvars), it knows the variables of the play and of the role.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
options:
  switches:
    description: The names of variables that are true or false.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
# Called by the role nccl_validate.
"""

RETURN = r"""
unwanted:
  description: Those of O(switches) that are false on every host of the batch.
  returned: always
  type: list
  elements: str
"""
