"""What power and cooling cost. Sums are exact, and only what is reported is rounded."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation
from typing import Any

from ...module_utils._common.findings import FleetError, Json

_DEFAULTS: Json = {
    "num_gpus": None,
    "gpu_tdp_watts": None,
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
    "air_pue": None,
    "liquid_pue": None,
}
_WORDS = ("cooling_type", "currency")
_TYPICAL_PUE = {"air": Decimal("1.4"), "liquid": Decimal("1.2")}
_LEAST = dict.fromkeys(
    ("pue", "air_pue", "liquid_pue", "gpus_per_rack", "liquid_amortization_months"), 1
)
_WHOLE = ("num_gpus", "gpus_per_rack")


def power_cost(given: Mapping[str, Any]) -> Json:
    return _reported(checked(given))


def cooling_comparison(given: Mapping[str, Any]) -> Json:
    """`pue` stands for the `cooling_type` that the site has."""
    inputs = checked(given)
    pues = {**_TYPICAL_PUE, **({inputs["cooling_type"]: inputs["pue"]} if "pue" in given else {})}
    air, liquid = (
        {**inputs, "cooling_type": kind, "pue": inputs[f"{kind}_pue"] or pues[kind]}
        for kind in _TYPICAL_PUE
    )
    capital, parts = _racks(inputs) * inputs["liquid_capex_per_rack"], _monthly(liquid)
    # The capital is what is being paid back, so its amortisation is no running cost.
    saving = sum(_monthly(air).values()) - (
        sum(parts.values()) - parts["liquid_cooling_amortized_monthly"]
    )
    return {
        "air": _reported(air),
        "liquid": _reported(liquid),
        "liquid_capital_cost": cents(capital),
        "running_cost_saving_monthly": cents(saving),
        "break_even_months": round(float(capital / saving), 1) if saving > 0 else "never",
        "currency": inputs["currency"],
    }


def checked(given: Mapping[str, Any]) -> Json:
    for name in given:
        if name not in _DEFAULTS:
            raise _refusal(
                f"There is no input {name}.",
                f"The nearest is {difflib.get_close_matches(name, _DEFAULTS, 1, 0)[0]}.",
            )
    inputs = {**_DEFAULTS, **{name: value for name, value in given.items() if value is not None}}
    for name, value in inputs.items():
        if name not in _WORDS and not (value is None and name.endswith("_pue")):
            inputs[name] = _number(name, value)
    inputs["cooling_type"] = str(inputs["cooling_type"]).strip().lower()
    if inputs["cooling_type"] not in _TYPICAL_PUE:
        raise _refusal(f"cooling_type is {given['cooling_type']!r}.", "Give air or liquid.")
    return {**inputs, "currency": str(inputs["currency"])}


def cents(amount: Decimal | float) -> float:
    return float(Decimal(str(amount)).quantize(Decimal("0.01"), ROUND_HALF_UP))


def _number(name: str, value: object) -> Decimal:
    least = _LEAST.get(name, 0)
    fix = f"Give a {'whole ' if name in _WHOLE else ''}number of {least} or more."
    try:
        number = Decimal(str(value).strip())
        if least <= number < 10**12 and not (name in _WHOLE and number % 1):
            return number
    except InvalidOperation:
        pass
    raise _refusal(f"{name} is {'missing' if value is None else value}.", fix)


def _racks(inputs: Json) -> int:
    return -(-int(inputs["num_gpus"]) // int(inputs["gpus_per_rack"]))


def _monthly(inputs: Json) -> dict[str, Decimal]:
    kilowatts = inputs["num_gpus"] * inputs["gpu_tdp_watts"] / 1000
    gpus = kilowatts * inputs["hours_per_month"] * inputs["electricity_price_per_kwh"]
    infrastructure = gpus * inputs["infrastructure_ratio"]
    racks = _racks(inputs) if inputs["cooling_type"] == "liquid" else 0
    return {
        "gpu_cost_base_monthly": gpus,
        "infrastructure_cost_monthly": infrastructure,
        "cooling_overhead_monthly": (inputs["pue"] - 1) * (gpus + infrastructure),
        "liquid_cooling_amortized_monthly": racks
        * inputs["liquid_capex_per_rack"]
        / inputs["liquid_amortization_months"],
        "liquid_maintenance_monthly": racks * inputs["liquid_maintenance_per_rack"],
    }


def _reported(inputs: Json) -> Json:
    parts = _monthly(inputs)
    amounts = {
        **parts,
        "total_monthly": sum(parts.values()),
        "total_annual": 12 * sum(parts.values()),
    }
    named = {"pue_used": float(inputs["pue"]), **{name: inputs[name] for name in _WORDS}}
    return {**{name: cents(amount) for name, amount in amounts.items()}, **named}


def _refusal(message: str, fix: str) -> FleetError:
    return FleetError("bad_option", message, fix)
