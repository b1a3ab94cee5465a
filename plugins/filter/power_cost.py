# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: power_cost
short_description: What it costs to power and cool GPUs
version_added: 0.1.0
description:
  - It needs C(num_gpus) and C(gpu_tdp_watts).
  - The other inputs and their defaults are C(hours_per_month=720),
    C(electricity_price_per_kwh=0.12), C(pue=1.4), C(cooling_type=air) or V(liquid),
    C(currency=EUR), C(infrastructure_ratio=0.3), C(gpus_per_rack=8),
    C(liquid_capex_per_rack=50000), C(liquid_amortization_months=60) and
    C(liquid_maintenance_per_rack=650) a month.
author: The gpufleet.ops maintainers (!UNKNOWN)
options:
  _input:
    description: The inputs, by name.
    type: dict
    required: true
"""

EXAMPLES = r"""
# This gives 11007.36.
monthly: "{{ ({'num_gpus': 100, 'gpu_tdp_watts': 700} | gpufleet.ops.power_cost).total_monthly }}"
"""

RETURN = r"""
_value:
  description:
    - C(gpu_cost_base_monthly), C(infrastructure_cost_monthly), C(cooling_overhead_monthly),
      C(liquid_cooling_amortized_monthly), C(liquid_maintenance_monthly), C(total_monthly) and
      C(total_annual), each rounded to the cent from the exact amount, and C(pue_used),
      C(cooling_type) and C(currency).
  type: dict
"""

from collections.abc import Callable

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.filters import on_mapping
from ansible_collections.gpufleet.ops.plugins.plugin_utils._capacity import cost


def power_cost(inputs: object) -> cost.PowerCost:
    return on_mapping(cost.power_cost, inputs)


class FilterModule:
    def filters(self) -> dict[str, Callable[[object], cost.PowerCost]]:
        return {"power_cost": power_cost}
