"""The MIG manager's layouts, and what a Node advertises once it has one."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass

from ..._common.findings import FleetError, Json
from ..._common.text import some
from ..._kube.pods import GPU
from ..labels import card_and_profile

DISABLED = "all-disabled"


def _seven_slice_card(
    eighth: int, quarter: int, half: int, whole: int
) -> dict[str, dict[str, int]]:
    """Cards differ only in the gigabytes that name their profiles."""
    profiles = {
        f"1g.{eighth}gb": 7,
        f"1g.{eighth}gb.me": 1,
        f"1g.{quarter}gb": 4,
        f"2g.{quarter}gb": 3,
    }
    profiles.update({f"3g.{half}gb": 2, f"4g.{half}gb": 1, f"7g.{whole}gb": 1})
    return _layouts(profiles, {f"1g.{eighth}gb": 2, f"2g.{quarter}gb": 1, f"3g.{half}gb": 1})


def _layouts(profiles: dict[str, int], balanced: dict[str, int]) -> dict[str, dict[str, int]]:
    return {
        **{f"all-{name}": {name: number} for name, number in profiles.items()},
        "all-balanced": balanced,
    }


# By nvidia.com/gpu.product; the first that matches counts.
_CARDS = {
    r"\bA30\b": _layouts(
        {"1g.6gb": 4, "1g.6gb.me": 1, "2g.12gb": 2, "2g.12gb.me": 1, "4g.24gb": 1},
        {"1g.6gb": 2, "2g.12gb": 1},
    ),
    r"\bA[18]00\b.*\b40GB": _seven_slice_card(5, 10, 20, 40),
    r"\bH[18]00\b.*\b(NVL|94GB)": _seven_slice_card(12, 24, 47, 94),
    r"\bGH200\b.*\b144G": _seven_slice_card(18, 36, 72, 144),
    r"\bGH200\b|\bH100\b.*\b96GB|\bH20$": _seven_slice_card(12, 24, 48, 96),
    r"\bA[18]00\b.*\b80GB|\bH[18]00\b": _seven_slice_card(10, 20, 40, 80),
    r"\bH200\b": _seven_slice_card(18, 35, 71, 141),
    r"\bB200\b": _seven_slice_card(23, 45, 90, 180),
    r"\bGB200\b": _seven_slice_card(23, 47, 93, 186),
}


@dataclass(frozen=True)
class Goal:
    layout: str
    resources: dict[str, int]
    profile: str | None = None  # under the single strategy, what the product label ends in

    def is_advertised_by(self, node: Json) -> bool:
        return advertised(node) == self.resources and _product(node)[1] == self.profile


def goal_for(node: Json, layout: str, custom: dict[str, dict[str, int]]) -> Goal:
    """Refuses a layout that the Node's cards or its MIG strategy cannot have."""
    name, labels = node["metadata"]["name"], node["metadata"].get("labels", {})
    layout = layout.replace("+", ".")
    if layout == DISABLED:
        return Goal(layout, {GPU: _cards(node)})
    per_card = (
        {}
        if layout == "all-enabled"
        else _custom(custom, layout)
        if layout in custom
        else _built_in(node, layout)
    )
    slices = {
        profile.replace("+", "."): int(number) * _cards(node)
        for profile, number in per_card.items()
    }
    strategy = labels.get("nvidia.com/mig.strategy", "none")
    if strategy == "mixed":
        return Goal(
            layout, {f"nvidia.com/mig-{profile}": number for profile, number in slices.items()}
        )
    if strategy == "single" and len(slices) == 1:
        return Goal(layout, {GPU: sum(slices.values())}, next(iter(slices)))
    message = f"{name} has the MIG strategy {strategy}, under which {layout} would leave it without usable GPUs."
    raise FleetError(
        "mig_strategy",
        message,
        "Set the GPU Operator's mig.strategy to mixed, or choose one profile.",
    )


def advertised(node: Json) -> dict[str, int]:
    """The Node's GPUs and slices, without the copies that time slicing adds."""
    labels, resources = node["metadata"].get("labels", {}), {}
    for name, amount in node.get("status", {}).get("allocatable", {}).items():
        if re.fullmatch(r"nvidia\.com/(gpu|mig-.+?)(\.shared)?", name) and int(amount):
            name = name.removesuffix(".shared")
            resources[name] = int(amount) // max(int(labels.get(f"{name}.replicas", 1)), 1)
    return resources


def _custom(layouts: Json, name: str) -> dict[str, int]:
    with suppress(AttributeError, TypeError, ValueError):
        slices = {str(profile): int(number) for profile, number in layouts[name].items()}
        # A profile's first digit is its share of the card's seven compute slices.
        if (
            slices
            and min(slices.values()) > 0
            and sum(int(profile[0]) * number for profile, number in slices.items()) <= 7
        ):
            return slices
    message = f"The custom layout {name} is {layouts[name]!r}, which no card can have."
    raise FleetError(
        "mig_layout", message, "Give the slices of one card, as {3g.40gb: 1, 2g.20gb: 2}."
    )


def _built_in(node: Json, layout: str) -> dict[str, int]:
    name, product = node["metadata"]["name"], _product(node)[0]
    layouts = _layouts_of(product)
    if layout in layouts:
        return layouts[layout]
    if node["metadata"].get("labels", {}).get("nvidia.com/mig.capable") == "false":
        raise FleetError(
            "mig_layout", f"The {product} of {name} cannot do MIG.", f"Give it {DISABLED}, or none."
        )
    known = (
        f"It can have {some([DISABLED, *layouts], 12)}."
        if layouts
        else "Its layouts are not built in."
    )
    fix = "Choose one of those, or describe a layout of your MIG manager's configuration in custom_layouts."
    raise FleetError("mig_layout", f"{layout} does not fit the {product} of {name}. {known}", fix)


def _layouts_of(product: str) -> dict[str, dict[str, int]]:
    return next((layouts for pattern, layouts in _CARDS.items() if re.search(pattern, product)), {})


def _product(node: Json) -> tuple[str, str | None]:
    return card_and_profile(
        node["metadata"].get("labels", {}).get("nvidia.com/gpu.product", "unknown card")
    )


def _cards(node: Json) -> int:
    labels, (product, profile) = node["metadata"].get("labels", {}), _product(node)
    operators = int(labels.get("nvidia.com/gpu.count", 0))
    # Under the single strategy the operator counts slices.
    per_card = _layouts_of(product).get(f"all-{profile}", {}).get(profile or "") if profile else 1
    if cards := int(labels.get("gpu.count", 0)) or (operators // per_card if per_card else 0):
        return cards
    message = f"The labels of {node['metadata']['name']} do not say how many cards it has."
    raise FleetError("mig_layout", message, "Run the label playbook without gpu_mig_config first.")
