"""What this fleet's power and cooling cost, from what its hosts report."""

from __future__ import annotations

from ...module_utils._capacity.capacity import Capacity
from .._capacity import cost
from .options import FleetReportOptions
from .results import FleetCost, HostRow


def fleet_cost(
    hosts: list[HostRow], capacity: Capacity | None, options: FleetReportOptions
) -> FleetCost | None:
    """The option `cost` beats what the hosts report. None if neither gives the GPUs and power."""
    given = options["cost"]
    counted = _hosts_to_count(hosts, power_is_given=bool(given.get("gpu_tdp_watts")))
    unchecked = {**_measured_inputs(counted), **given}
    if unchecked.get("num_gpus") is None or unchecked.get("gpu_tdp_watts") is None:
        return None
    inputs = cost.checked(unchecked)
    comparison = cost.cooling_comparison(unchecked)
    current = comparison[inputs["cooling_type"]]

    price = options["gpu_hour_price"]
    if price is None:
        price = _cost_of_a_gpu_hour(current, inputs)
    stranded_monthly = None
    if capacity:
        stranded = capacity["fragmentation"]["stranded_gpus"]
        stranded_monthly = cost.cents(stranded * float(inputs["hours_per_month"]) * price)
    not_counted = []
    if "num_gpus" not in given:
        not_counted = _nodes_left_out(counted, hosts, capacity)
    return {
        **current,
        "num_gpus": int(inputs["num_gpus"]),
        "watts_per_gpu": round(float(inputs["gpu_tdp_watts"]), 1),
        "power": "given" if "gpu_tdp_watts" in given else options["power"],
        "not_counted": not_counted,
        "comparison": comparison,
        "gpu_hour_price": price,
        "stranded_monthly": stranded_monthly,
    }


def _hosts_to_count(hosts: list[HostRow], *, power_is_given: bool) -> list[HostRow]:
    if power_is_given:
        return [host for host in hosts if host["gpus"]]
    return [host for host in hosts if host["watts"] is not None]


def _measured_inputs(hosts: list[HostRow]) -> dict[str, float]:
    gpus = sum(host["gpus"] for host in hosts)
    if not gpus:
        return {}
    watts = sum(host["watts"] or 0 for host in hosts)
    return {"num_gpus": gpus, "gpu_tdp_watts": watts / gpus}


def _cost_of_a_gpu_hour(current: cost.PowerCost, inputs: cost.CostInputs) -> float:
    gpu_hours = float(inputs["hours_per_month"]) * int(inputs["num_gpus"])
    if not gpu_hours:
        return 0
    return current["total_monthly"] / gpu_hours


def _nodes_left_out(
    counted: list[HostRow], hosts: list[HostRow], capacity: Capacity | None
) -> list[str]:
    nodes = {host["node"] for host in hosts}
    if capacity:
        nodes.update(node["name"] for node in capacity["nodes"])
    nodes.difference_update(host["node"] for host in counted)
    return sorted(nodes)
