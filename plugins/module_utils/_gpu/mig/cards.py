"""The layouts that the MIG manager's default configuration has for each card."""

from __future__ import annotations

import re

# How many slices of each profile one card has, as {"3g.40gb": 1, "2g.20gb": 2}.
Slices = dict[str, int]


def layouts_of(card: str) -> dict[str, Slices]:
    """By name, for a card as nvidia.com/gpu.product gives it. Empty for one that we do not know."""
    for pattern, layouts in _CARDS.items():
        if re.search(pattern, card):
            return layouts
    return {}


def _layouts(most_of_each: Slices, balanced: Slices) -> dict[str, Slices]:
    layouts = {}
    for profile, number in most_of_each.items():
        layouts[f"all-{profile}"] = {profile: number}
    layouts["all-balanced"] = balanced
    return layouts


def _seven_slice_card(eighth: int, quarter: int, half: int, whole: int) -> dict[str, Slices]:
    """These cards differ only in the gigabytes that name their profiles."""
    most_of_each = {
        f"1g.{eighth}gb": 7,
        f"1g.{eighth}gb.me": 1,
        f"1g.{quarter}gb": 4,
        f"2g.{quarter}gb": 3,
        f"3g.{half}gb": 2,
        f"4g.{half}gb": 1,
        f"7g.{whole}gb": 1,
    }
    balanced = {f"1g.{eighth}gb": 2, f"2g.{quarter}gb": 1, f"3g.{half}gb": 1}
    return _layouts(most_of_each, balanced)


# The first that matches counts.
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
