#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: inventory_check
short_description: Refuse an inventory with a mistake in it, before anything changes
version_added: 0.1.0
description:
  - Judges the C(gpufleet_) variables of the play's hosts by the options of the modules that
    will get them.
  - Of an entry that refers to something undefined, only the keys are judged.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
options: {}
"""

EXAMPLES = r"""
- name: Check the inventory
  gpufleet.ops.inventory_check:
  run_once: true
"""

RETURN = r"""
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
