# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_pattern
short_description: The host pattern of a play on the GPU nodes and the spares
version_added: 0.1.0
description:
  - Matches the groups C(gpu_nodes) and C(gpu_spares), without a warning if there are no spares.
  - Without GPU nodes it is C(localhost), so that the play can say what is wrong. A play without
    hosts would pass for having done nothing.
author: The gpufleet.ops maintainers (!UNKNOWN)
options:
  _input:
    description: Ansible's C(groups).
    type: dict
    required: true
"""

EXAMPLES = r"""
hosts: "{{ groups | gpufleet.ops.fleet_pattern }}"
"""

RETURN = r"""
_value:
  description: The pattern.
  type: str
"""

from collections.abc import Callable, Mapping


def fleet_pattern(groups: Mapping[str, list[str]]) -> str:
    if groups.get("gpu_nodes"):
        return "~^gpu_(nodes|spares)$"
    return "localhost"


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"fleet_pattern": fleet_pattern}
