"""The datasets that hosts declare in their variables."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._dataset.spec import Spec


def datasets_of(entries: object, shared: object) -> list[AnsibleData]:
    """The options of each of a host's datasets, from its datasets_list and gpufleet_staging."""
    entries = entries or []
    shared = shared or {}
    if not isinstance(shared, Mapping):
        message = "gpufleet_staging is not a mapping."
        raise FleetError("bad_option", message, "Write it as {option: value}.")
    if not isinstance(entries, list) or not all(isinstance(entry, Mapping) for entry in entries):
        message = "datasets_list, by default gpufleet_datasets, is not a list of mappings."
        raise FleetError("bad_option", message, "Write it as [{src: SOURCE, dest: PATH}].")
    return [{**shared, **entry} for entry in entries]


def fingerprint(options: Mapping[str, object]) -> str:
    """The same for options that are alike, in whatever order. It shows none of them."""
    text = json.dumps(options, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()


def without_origin(spec: Spec) -> Spec:
    """Enough to inspect `dest` with, and free of keys and of addresses that may hold some."""
    bare = spec.copy()
    bare["src"] = ""
    bare["urls"] = []
    bare["s3"] = spec["s3"].copy()
    bare["s3"]["endpoint"] = None
    bare["s3"]["access_key"] = None
    bare["s3"]["secret_key"] = None
    return bare
