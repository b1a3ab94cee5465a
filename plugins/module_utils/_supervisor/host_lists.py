"""Compares lists of hosts, in a time that does not grow with their square."""

from __future__ import annotations

from collections.abc import Iterable


def without(hosts: Iterable[str], others: Iterable[str]) -> list[str]:
    excluded = set(others)
    return [host for host in hosts if host not in excluded]


def among(hosts: Iterable[str], others: Iterable[str]) -> list[str]:
    included = set(others)
    return [host for host in hosts if host in included]
