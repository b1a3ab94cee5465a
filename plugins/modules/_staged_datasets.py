#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _staged_datasets
short_description: Internal; gives a host its outcome of _stage_datasets
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release. Use the role C(gpufleet.ops.datasets).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
"""

EXAMPLES = r"""
# Called by the role datasets.
"""

RETURN = r"""
datasets:
  description:
    The latest result of M(gpufleet.ops.dataset_stage) that did not fail, for each C(dest). Those of
    the role's earlier uses are among them.
  returned: always
  type: list
  elements: dict
findings:
  description: Those of all the datasets, as in M(gpufleet.ops.dataset_stage).
  returned: always
  type: list
  elements: dict
"""
