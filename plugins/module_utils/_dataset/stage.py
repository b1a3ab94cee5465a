"""Stages one dataset on this node."""

from __future__ import annotations

from .._common.findings import Json
from .download import shown
from .manifest import Manifest, damaged
from .sources import source_of
from .store import Store


def stage(options: Json, *, check_mode: bool) -> Json:
    source, store = source_of(options), Store(options["dest"])
    store.refuse_foreign_dest()
    version = store.current()
    before = store.manifest(version) if version else None
    intact = version and before and not damaged(version, before, rehash=options["verify"] == "full")
    if before and intact and source.made(before):
        return _result(store, before, transferred=0, changed=False)
    diff = {"before_header": str(store.dest), "before": _state(before), "after_header": str(store.dest)}
    if check_mode:
        after = {"from": shown(options["src"] or options["preset"]), "checksum": options["checksum"]}
        return {"changed": True, "dest": str(store.dest), "diff": {**diff, "after": after}}

    with store.writing():
        try:
            tree, manifest, transferred = source.fetch(store.fresh_incoming())
            if version and before and intact and manifest.digest == before.digest:
                store.record(version, Manifest(before.digest, manifest.source, before.entries))
                return _result(store, before, transferred=transferred, changed=False)
            store.commit(tree, manifest)
        finally:
            store.discard_incoming()
    return {
        **_result(store, manifest, transferred=transferred, changed=True),
        "diff": {**diff, "after": _state(manifest)},
    }


def _state(manifest: Manifest | None) -> Json:
    return {"digest": manifest.digest, "files": len(manifest.entries), "bytes": manifest.size} if manifest else {}


def _result(store: Store, manifest: Manifest, *, transferred: int, changed: bool) -> Json:
    return {
        **_state(manifest),
        "changed": changed,
        "dest": str(store.dest),
        "path": str(store.current()),
        "bytes_from_origin": transferred,
        "bytes_from_peers": 0,
    }
