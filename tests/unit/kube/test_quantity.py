from decimal import Decimal

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.quantity import amount
from tests.support.options import refusal


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (8, 8),
        ("500m", "0.5"),
        ("1.5Gi", 3 << 29),
        ("1k", 1000),
        ("2E", 2 * 10**18),
        ("2E3", 2000),
        ("5n", "5e-9"),
    ],
)
def test_amounts(text, expected):
    assert amount(text) == Decimal(expected)


@pytest.mark.parametrize("text", ["", "512GB", "1 Gi", "-1", None, True])
def test_what_is_no_quantity(text):
    assert refusal(amount, text).code == "bad_option"
