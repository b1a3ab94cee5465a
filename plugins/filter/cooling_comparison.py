# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: cooling_comparison
short_description: Air against liquid cooling, with the break-even
version_added: 0.1.0
description:
  - It takes the inputs of P(gpufleet.ops.power_cost#filter), and C(air_pue=1.4) and
    C(liquid_pue=1.2).
  - A C(pue) stands for that of C(cooling_type).
author: The gpufleet.ops maintainers (!UNKNOWN)
options:
  _input:
    description: The inputs, by name.
    type: dict
    required: true
"""

EXAMPLES = r"""
site: {num_gpus: 96, gpu_tdp_watts: 700}
months: "{{ (site | gpufleet.ops.cooling_comparison).break_even_months }}"
"""

RETURN = r"""
_value:
  description:
    - C(air) and C(liquid), each as P(gpufleet.ops.power_cost#filter) gives it,
      C(liquid_capital_cost), C(running_cost_saving_monthly), C(currency), and C(break_even_months),
      which is V(never) without a saving.
  type: dict
"""

from collections.abc import Callable

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.filters import on_mapping
from ansible_collections.gpufleet.ops.plugins.plugin_utils._capacity import cost


def cooling_comparison(inputs: object) -> cost.CoolingComparison:
    return on_mapping(cost.cooling_comparison, inputs)


class FilterModule:
    def filters(self) -> dict[str, Callable[[object], cost.CoolingComparison]]:
        return {"cooling_comparison": cooling_comparison}
