# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: dataset_results
short_description: A host's staging results, with one more
version_added: 0.1.0
description:
  - Adds a result of M(gpufleet.ops.dataset_stage), and drops an earlier one for the same C(dest).
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: latest
options:
  _input:
    description: The results so far.
    type: list
    elements: dict
    required: true
  latest:
    description: The result to add.
    type: dict
    required: true
"""

EXAMPLES = r"""
results: "{{ earlier | default([]) | gpufleet.ops.dataset_results(staged) }}"
"""

RETURN = r"""
_value:
  description: One result for each C(dest), with the latest at the end.
  type: list
  elements: dict
"""

from collections.abc import Callable, Iterable

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData


def dataset_results(earlier: Iterable[AnsibleData], latest: AnsibleData) -> list[AnsibleData]:
    others = [result for result in earlier if result.get("dest") != latest.get("dest")]
    return [*others, latest]


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"dataset_results": dataset_results}
