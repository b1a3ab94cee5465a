"""Judges what an inventory declares, by the options of the modules that will get it."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding, FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._common.text import some
from ansible_collections.gpufleet.ops.plugins.plugin_utils._options import documented_spec, validated

MOST_HOSTS = 5000  # as many Nodes as Kubernetes supports
MOST_ENTRIES = 1000

# Each list's module, and the option that no two of its entries may share.
LISTS = {
    "gpufleet_datasets": ("dataset_stage", "dest"),
    "gpufleet_queues": ("volcano_queue", "name"),
    "gpufleet_runtimes": ("training_runtime", "name"),
    "gpufleet_runs": ("supervised_run", "name"),
    "gpufleet_train_jobs": ("train_job", "name"),
    "gpufleet_tf_jobs": ("tf_job", "name"),
}
MAPPINGS = {
    "gpufleet_audit": "fleet_report",
    "gpufleet_health": "gpu_health_info",
    "gpufleet_mig": "mig_config",
    "gpufleet_nccl": "nccl_check",
    "gpufleet_pod": "training_runtime",
    "gpufleet_staging": "dataset_stage",
    "gpufleet_training": "supervised_run",
    "gpufleet_volcano": "volcano_scheduler",
    "gpufleet_volcano_location": "volcano_scheduler",
}
_OTHERS = ("adopt", "context", "kubeconfig", "kubernetes", "output_dir", "restart", "stop_unhealthy", "topology")
_OF_HOSTS = ("address", "fabric_ports", "mig_config", "nvidia_smi", "pool", "rack", "role")
_KNOWN = {*LISTS, *MAPPINGS, *(f"gpufleet_{name}" for name in _OTHERS), *(f"gpu_{name}" for name in _OF_HOSTS)}


def faults_in(variable: str, value: Any) -> Iterator[Finding]:
    wanted = "a list" if variable in LISTS else "a mapping"
    if not isinstance(value, list if variable in LISTS else Mapping):
        seen = "text" if isinstance(value, str) else "empty" if value is None else "something else"
        fix = "Write it as YAML, in group_vars; an INI inventory holds only simple values well."
        yield Finding("bad_option", f"{variable} is {seen}, and must be {wanted}.", fix)
    elif isinstance(value, Mapping):
        needed = {
            name: {} if spec["type"] == "dict" else "-"
            for name, spec in documented_spec(MAPPINGS[variable]).items()
            if spec.get("required")
        }
        yield from _faults_in_options(variable, MAPPINGS[variable], {**needed, **value})
    else:
        yield from _faults_in_list(variable, list(value))


def likely_misspelt(names: Iterable[str]) -> Iterator[Finding]:
    for name in sorted(name for name in names if name.startswith("gpu") and name not in _KNOWN):
        if nearest := difflib.get_close_matches(name, _KNOWN, 1, 0.9):
            yield Finding(
                "variable_unknown", f"Nothing reads the variable {name}.", f"Did you mean {nearest[0]}?", "warning"
            )


def _faults_in_list(variable: str, entries: list[Any]) -> Iterator[Finding]:
    module, key = LISTS[variable]
    if len(entries) > MOST_ENTRIES:
        yield Finding(
            "too_large", f"{variable} has {len(entries):,} entries, and may have {MOST_ENTRIES:,}.", "Split it."
        )
        return
    for number, entry in enumerate(entries, 1):
        if isinstance(entry, Mapping):
            yield from _faults_in_options(f"Entry {number} of {variable}", module, dict(entry))
        else:
            yield Finding("bad_option", f"Entry {number} of {variable} is no mapping.", f"Write it as {{{key}: ...}}.")
    named = [entry for entry in entries if isinstance(entry, Mapping) and entry.get(key)]
    times = Counter((entry.get("namespace"), str(entry[key]).rstrip("/")) for entry in named)
    if twice := [name for (_, name), number in times.items() if number > 1]:
        yield Finding("bad_option", f"{variable} declares {some(twice)} twice.", "Keep one entry.")


def _faults_in_options(where: str, module: str, options: dict[str, Any]) -> Iterator[Finding]:
    try:
        validated(module, options)
    except FleetError as error:
        yield Finding("bad_option", f"{where}: {error.finding.message}", error.finding.fix)
