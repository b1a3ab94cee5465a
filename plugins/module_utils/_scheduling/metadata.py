"""Reads the metadata of Kubernetes objects."""

from __future__ import annotations

from collections.abc import Iterable

from .._common.foreign import KubeObject


def name_of(thing: KubeObject) -> str:
    name: str = thing["metadata"]["name"]
    return name


def names_of(things: Iterable[KubeObject]) -> list[str]:
    return [name_of(thing) for thing in things]


def by_name(things: Iterable[KubeObject]) -> dict[str, KubeObject]:
    return {name_of(thing): thing for thing in things}


def annotations_of(thing: KubeObject) -> dict[str, str]:
    """Of an object or a template; empty if it has none."""
    return thing.get("metadata", {}).get("annotations") or {}
