"""The datasets that hosts declare in their variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._dataset.spec import Spec
from .._common.fingerprint import fingerprint
from .._common.fleet import Fleet, require_known_hosts
from .options import DatasetStageOptions


@dataclass(frozen=True)
class Dataset:
    options: AnsibleData  # as the user gave them
    hosts: list[str]  # that declare it alike, and so share its transfer

    def validated(self, fleet: Fleet) -> DatasetStageOptions:
        options = cast(DatasetStageOptions, fleet.validated("dataset_stage", self.options))
        require_known_hosts(options["hosts"] or [], fleet)
        return options


def datasets_of(
    entries: object, shared: object, *, defaults: AnsibleData, overrides: AnsibleData
) -> list[AnsibleData]:
    """The options of each of a host's datasets, from its datasets_list and gpufleet_staging.

    `defaults` come from other variables, and `overrides` from the task.
    """
    entries = entries or []
    shared = shared or {}
    if not isinstance(shared, Mapping):
        message = "gpufleet_staging is not a mapping."
        raise FleetError("bad_option", message, "Write it as {option: value}.")
    if not isinstance(entries, list) or not all(isinstance(entry, Mapping) for entry in entries):
        message = "datasets_list, by default gpufleet_datasets, is not a list of mappings."
        raise FleetError("bad_option", message, "Write it as [{src: SOURCE, dest: PATH}].")
    return [{**defaults, **shared, **overrides, **entry} for entry in entries]


def grouped(declared: Mapping[str, list[AnsibleData]]) -> list[Dataset]:
    """From each host's datasets, in the order in which they first appear."""
    datasets: dict[str, Dataset] = {}
    for host, of_host in declared.items():
        distinct = {fingerprint(options): options for options in of_host}
        for name, options in distinct.items():
            datasets.setdefault(name, Dataset(options, [])).hosts.append(host)
    return list(datasets.values())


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
