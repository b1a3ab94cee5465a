import sys
from decimal import Decimal

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.quantity import (
    amount,
    checked,
    shown,
)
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


@pytest.mark.parametrize("text", ["1K", "1ki", "1e3Ki", "1_000", " 1", "NaN", "Infinity"])
def test_what_only_the_client_would_take(text):
    assert refusal(amount, text).code == "bad_option"


@pytest.mark.parametrize(
    ("thousandths", "text"),
    [(0, "0"), (500, "500m"), (8000, "8"), (1000 << 20, "1Mi"), (3000 << 29, "1536Mi")],
)
def test_an_amount_is_shown_without_loss(thousandths, text):
    assert shown(thousandths) == text


def test_checking_and_showing_need_no_client(monkeypatch):
    for module in ("kubernetes", "kubernetes.utils"):
        monkeypatch.setitem(sys.modules, module, None)
    assert checked("16Gi", "shm_size") == shown(16_000 << 30)
