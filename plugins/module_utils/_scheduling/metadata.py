"""Reads the metadata of Kubernetes objects."""

from __future__ import annotations

from collections.abc import Iterable

from .._common.foreign import KubeObject
from .._kube.kinds import Kind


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


def owner_reference(kind: Kind, owner: KubeObject) -> KubeObject:
    """For the metadata of an object that Kubernetes is to delete with `owner`."""
    return {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "name": name_of(owner),
        "uid": owner["metadata"]["uid"],
    }
