"""What a node has of a dataset now."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .._common.findings import Json
from .manifest import Manifest, damaged
from .store import Store


@dataclass(frozen=True)
class Holding:
    tree: Path
    manifest: Manifest
    damaged: frozenset[str]

    @classmethod
    def of(
        cls, store: Store, *, rehash: bool = False, known_damage: list[str] | None = None
    ) -> Holding | None:
        tree = store.tree()
        manifest = store.manifest(tree) if tree else None
        if not tree or not manifest:
            return None
        return cls(
            tree,
            manifest,
            frozenset([*damaged(tree, manifest, rehash=rehash), *(known_damage or [])]),
        )

    def summary(self) -> Json:
        manifest = self.manifest
        return {
            "digest": manifest.digest,
            "files": len(manifest.entries),
            "bytes": manifest.size,
            "path": str(self.tree),
        }
