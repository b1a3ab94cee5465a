"""A JSON merge patch that can also reach into lists."""

from __future__ import annotations

from typing import Any


def merged(base: Any, patch: Any) -> Any:
    """null removes a key. Lists whose items all have a name or a manager are merged by it; any other list replaces."""
    if isinstance(patch, dict):
        result = dict(base) if isinstance(base, dict) else {}
        for key, value in patch.items():
            if value is None:
                result.pop(key, None)
            else:
                result[key] = merged(result.get(key), value)
        return result
    for key in ("name", "manager"):
        if _is_keyed(base, key) and _is_keyed(patch, key):
            items = {item[key]: item for item in base}
            items.update({item[key]: merged(items.get(item[key]), item) for item in patch})
            return list(items.values())
    return patch


def _is_keyed(items: Any, key: str) -> bool:
    if (
        not items
        or not isinstance(items, list)
        or not all(isinstance(each, dict) and key in each for each in items)
    ):
        return False
    return len({each[key] for each in items}) == len(items)
