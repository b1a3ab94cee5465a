#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _stage_datasets
short_description: Internal; stages all the datasets in each host's datasets_list
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release. Use the role
    C(gpufleet.ops.datasets), or M(gpufleet.ops.dataset_stage).
  - It reads the datasets from each host's variables, as they differ by host and may hold keys.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
"""

EXAMPLES = r"""
# Called by the role datasets.
"""

RETURN = r"""
# Nothing. It runs once, and leaves each host's outcome for _staged_datasets.
"""
