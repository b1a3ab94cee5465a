"""The options of fleet_report. Its documentation says what each means."""

from __future__ import annotations

from typing import Literal

from ...module_utils._capacity.capacity import CapacityOptions

Power = Literal["limit", "draw"]


class FleetReportOptions(CapacityOptions):
    output_dir: str | None  # None for a folder in the controller's state home
    title: str
    cost: dict[str, object]  # as the user wrote it; `cost.checked` makes CostInputs of it
    power: Power
    gpu_hour_price: float | None  # None for what it costs to power and cool a GPU for an hour
    checkpoint_seconds: float
    free_count_label: bool
    adopt: bool
    health_from: list[str]
    datasets_from: str
