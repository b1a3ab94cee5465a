#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _earlier_check
short_description: Internal; says whether the audit of site.yml may use the first health check
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
options:
  began:
    description: When that check began, in seconds since the epoch. Left out if there was none.
    type: float
"""

EXAMPLES = r"""
# Called by the role audit.
"""

RETURN = r"""
holds:
  description: Whether it is recent, had the audit's options, and nothing has loaded a host since.
  returned: always
  type: bool
msg:
  description: Why.
  returned: always
  type: str
"""
