"""Tells whether two sets of options are alike, without keeping their secrets."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping


def fingerprint(options: Mapping[str, object]) -> str:
    """The same for options that are alike, in whatever order. It shows none of them."""
    text = json.dumps(options, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()
