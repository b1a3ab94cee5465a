"""Causes of a crash."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: TODO
    "user_error",
]
