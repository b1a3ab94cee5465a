"""What power and cooling cost. Sums are exact, and only what is reported is rounded."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation
from typing import Literal, TypedDict

from ...module_utils._common.findings import FleetError

Cooling = Literal["air", "liquid"]

_DEFAULTS: dict[str, object] = {
    "hours_per_month": 720,
    "electricity_price_per_kwh": 0.12,
    "pue": 1.4,
    "cooling_type": "air",
    "currency": "EUR",
    "infrastructure_ratio": 0.3,
    "gpus_per_rack": 8,
    "liquid_capex_per_rack": 50000,
    "liquid_amortization_months": 60,
    "liquid_maintenance_per_rack": 650,
}
_TYPICAL_PUE: dict[Cooling, Decimal] = {"air": Decimal("1.4"), "liquid": Decimal("1.2")}
_TOO_LARGE = 10**12  # for any input
_CENT = Decimal("0.01")


class CostInputs(TypedDict):
    """What the user gave, checked and with the defaults. Money is in `currency`."""

    num_gpus: Decimal
    gpu_tdp_watts: Decimal  # of one GPU
    hours_per_month: Decimal
    electricity_price_per_kwh: Decimal
    pue: Decimal  # power usage effectiveness: all the site's power over that of its computers
    cooling_type: Cooling
    currency: str
    infrastructure_ratio: Decimal  # the power of hosts, network and storage over that of the GPUs
    gpus_per_rack: Decimal
    liquid_capex_per_rack: Decimal
    liquid_amortization_months: Decimal
    liquid_maintenance_per_rack: Decimal  # a month
    air_pue: Decimal | None  # for a comparison; None if not given, as for the next
    liquid_pue: Decimal | None


class PowerCost(TypedDict):
    """The result of the filter power_cost. Each amount is rounded to the cent by itself."""

    gpu_cost_base_monthly: float
    infrastructure_cost_monthly: float
    cooling_overhead_monthly: float
    liquid_cooling_amortized_monthly: float  # 0 with air, as is the next
    liquid_maintenance_monthly: float
    total_monthly: float
    total_annual: float
    pue_used: float
    cooling_type: Cooling
    currency: str


class CoolingComparison(TypedDict):
    """The result of the filter cooling_comparison."""

    air: PowerCost
    liquid: PowerCost
    liquid_capital_cost: float
    running_cost_saving_monthly: float  # with liquid; below 0 if that costs more to run
    break_even_months: float | Literal["never"]
    currency: str


@dataclass(frozen=True)
class _Monthly:
    gpus: Decimal
    infrastructure: Decimal
    cooling: Decimal
    amortization: Decimal
    maintenance: Decimal

    @property
    def total(self) -> Decimal:
        return self.gpus + self.infrastructure + self.cooling + self.amortization + self.maintenance


def power_cost(given: Mapping[str, object]) -> PowerCost:
    return _reported(checked(given))


def cooling_comparison(given: Mapping[str, object]) -> CoolingComparison:
    """A given `pue` stands for the `cooling_type` that the site has."""
    inputs = checked(given)
    pues = dict(_TYPICAL_PUE)
    if "pue" in given:
        pues[inputs["cooling_type"]] = inputs["pue"]
    if inputs["air_pue"]:
        pues["air"] = inputs["air_pue"]
    if inputs["liquid_pue"]:
        pues["liquid"] = inputs["liquid_pue"]
    air: CostInputs = {**inputs, "cooling_type": "air", "pue": pues["air"]}
    liquid: CostInputs = {**inputs, "cooling_type": "liquid", "pue": pues["liquid"]}

    # The capital is what is being paid back, so its amortisation is no running cost.
    with_liquid = _monthly(liquid)
    saving = _monthly(air).total - (with_liquid.total - with_liquid.amortization)
    capital = _racks(inputs) * inputs["liquid_capex_per_rack"]
    return CoolingComparison(
        air=_reported(air),
        liquid=_reported(liquid),
        liquid_capital_cost=cents(capital),
        running_cost_saving_monthly=cents(saving),
        break_even_months=_break_even_months(capital, saving),
        currency=inputs["currency"],
    )


def checked(given: Mapping[str, object]) -> CostInputs:
    """Raises FleetError for an input that is unknown, missing or out of range. None is no input."""
    values = dict(_DEFAULTS)
    for name, value in given.items():
        _require_known(name)
        if value is not None:
            values[name] = value
    return CostInputs(
        num_gpus=_number(values, "num_gpus", whole=True),
        gpu_tdp_watts=_number(values, "gpu_tdp_watts"),
        hours_per_month=_number(values, "hours_per_month"),
        electricity_price_per_kwh=_number(values, "electricity_price_per_kwh"),
        pue=_number(values, "pue", least=1),
        infrastructure_ratio=_number(values, "infrastructure_ratio"),
        gpus_per_rack=_number(values, "gpus_per_rack", least=1, whole=True),
        liquid_capex_per_rack=_number(values, "liquid_capex_per_rack"),
        liquid_amortization_months=_number(values, "liquid_amortization_months", least=1),
        liquid_maintenance_per_rack=_number(values, "liquid_maintenance_per_rack"),
        air_pue=_optional_pue(values, "air_pue"),
        liquid_pue=_optional_pue(values, "liquid_pue"),
        cooling_type=_cooling_type(values["cooling_type"]),
        currency=str(values["currency"]),
    )


def cents(amount: Decimal | float) -> float:
    """Rounded to the cent, a half upwards."""
    return float(Decimal(str(amount)).quantize(_CENT, ROUND_HALF_UP))


def _require_known(name: str) -> None:
    known = list(CostInputs.__annotations__)
    if name not in known:
        nearest = difflib.get_close_matches(str(name), known, n=1, cutoff=0)[0]
        raise FleetError("bad_option", f"There is no input {name}.", f"The nearest is {nearest}.")


def _number(
    values: Mapping[str, object], name: str, *, least: int = 0, whole: bool = False
) -> Decimal:
    value = values.get(name, "missing")
    number = _finite_number(value)
    if number is not None and least <= number < _TOO_LARGE:
        has_fraction = number % 1 != 0
        if not (whole and has_fraction):
            return number
    wanted = "whole number" if whole else "number"
    raise FleetError("bad_option", f"{name} is {value}.", f"Give a {wanted} of {least} or more.")


def _finite_number(value: object) -> Decimal | None:
    try:
        number = Decimal(str(value).strip())
    except InvalidOperation:
        return None
    if not number.is_finite():
        return None
    return number


def _optional_pue(values: Mapping[str, object], name: str) -> Decimal | None:
    if name not in values:
        return None
    return _number(values, name, least=1)


def _cooling_type(value: object) -> Cooling:
    for cooling in _TYPICAL_PUE:
        if cooling == str(value).strip().lower():
            return cooling
    raise FleetError("bad_option", f"cooling_type is {value!r}.", "Give air or liquid.")


def _racks(inputs: CostInputs) -> int:
    return math.ceil(inputs["num_gpus"] / inputs["gpus_per_rack"])


def _monthly(inputs: CostInputs) -> _Monthly:
    kilowatts = inputs["num_gpus"] * inputs["gpu_tdp_watts"] / 1000
    gpus = kilowatts * inputs["hours_per_month"] * inputs["electricity_price_per_kwh"]
    infrastructure = gpus * inputs["infrastructure_ratio"]
    liquid_racks = 0
    if inputs["cooling_type"] == "liquid":
        liquid_racks = _racks(inputs)
    capital = liquid_racks * inputs["liquid_capex_per_rack"]
    return _Monthly(
        gpus=gpus,
        infrastructure=infrastructure,
        cooling=(inputs["pue"] - 1) * (gpus + infrastructure),
        amortization=capital / inputs["liquid_amortization_months"],
        maintenance=liquid_racks * inputs["liquid_maintenance_per_rack"],
    )


def _break_even_months(capital: Decimal, monthly_saving: Decimal) -> float | Literal["never"]:
    if monthly_saving <= 0:
        return "never"
    return round(float(capital / monthly_saving), 1)


def _reported(inputs: CostInputs) -> PowerCost:
    monthly = _monthly(inputs)
    return PowerCost(
        gpu_cost_base_monthly=cents(monthly.gpus),
        infrastructure_cost_monthly=cents(monthly.infrastructure),
        cooling_overhead_monthly=cents(monthly.cooling),
        liquid_cooling_amortized_monthly=cents(monthly.amortization),
        liquid_maintenance_monthly=cents(monthly.maintenance),
        total_monthly=cents(monthly.total),
        total_annual=cents(12 * monthly.total),
        pue_used=float(inputs["pue"]),
        cooling_type=inputs["cooling_type"],
        currency=inputs["currency"],
    )
