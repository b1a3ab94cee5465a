"""What each host has said last, for one who must look at all of that after every report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value", bound=Hashable)


class LastValues(Generic[Value]):
    """Hosts mostly agree, so there are few distinct values however many hosts there are."""

    def __init__(self) -> None:
        self._by_host: dict[str, list[Value]] = {}
        self._counts: Counter[Value] = Counter()

    def replace(self, host: str, values: list[Value]) -> None:
        self._counts.update(values)
        for earlier in self._by_host.get(host, []):
            self._counts[earlier] -= 1
            if not self._counts[earlier]:
                del self._counts[earlier]
        self._by_host[host] = values

    def distinct(self) -> list[Value]:
        return list(self._counts)
