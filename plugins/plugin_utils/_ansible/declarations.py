"""Judges what an inventory declares, by the options of the modules that will get it."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._common.findings import Finding, FleetError, Json
from ...module_utils._common.text import some
from ...module_utils._scheduling.queue import require_legal_weight
from .._dataset.spec import spec_of
from .._report.audit import require_sound_prices
from .._supervisor.settings import require_launchable
from .options import documented_spec, require_known, validated

MOST_HOSTS = 5000  # as many Nodes as Kubernetes supports
MOST_ENTRIES = 1000

# Each list's module, the option that no two of its entries may share, and the variable that has their defaults.
_LISTS = {
    "gpufleet_datasets": ("dataset_stage", "dest", "gpufleet_staging"),
    "gpufleet_queues": ("volcano_queue", "name", ""),
    "gpufleet_runtimes": ("training_runtime", "name", ""),
    "gpufleet_runs": ("supervised_run", "name", "gpufleet_training"),
    "gpufleet_train_jobs": ("train_job", "name", ""),
    "gpufleet_tf_jobs": ("tf_job", "name", ""),
}
_MAPPINGS = {
    "gpufleet_audit": ["fleet_report"],
    "gpufleet_health": ["gpu_health_info"],
    "gpufleet_mig": ["mig_config"],
    "gpufleet_nccl": ["nccl_check"],
    "gpufleet_pod": ["training_runtime", "tf_job"],
    "gpufleet_staging": ["dataset_stage"],
    "gpufleet_training": ["supervised_run"],
    "gpufleet_volcano": ["volcano_scheduler"],
    "gpufleet_volcano_location": ["volcano_scheduler"],
}
_SWITCHES = (
    "gpufleet_adopt",
    "gpufleet_kubernetes",
    "gpufleet_stop_unhealthy",
    "gpufleet_topology",
)
JUDGED = (*_LISTS, *_MAPPINGS, *_SWITCHES)

_OTHERS = ("context", "inventory_checked", "kubeconfig", "output_dir", "restart")
_KNOWN = {
    "gpufleet": [*(name.partition("_")[2] for name in JUDGED), *_OTHERS],
    "gpu": ["address", "fabric_ports", "mig_config", "nvidia_smi", "pool", "rack", "role"],
}
_ROLE_PREFIX = "gpu_node_"

Judge = Callable[[Json], None]  # raises FleetError
Unknown = Callable[[Iterable[str]], list[str]]  # those of these hosts that the inventory lacks


def faults_in(declared: Json, unknown: Unknown) -> Iterator[Finding]:
    """`declared` has some of JUDGED, with `...` for what cannot be known yet."""
    for variable, value in declared.items():
        if value is ...:
            continue
        if variable in _SWITCHES:
            yield from _faults_in_switch(variable, value)
        elif not isinstance(value, list if variable in _LISTS else Mapping):
            seen = (
                "text" if isinstance(value, str) else "empty" if value is None else "something else"
            )
            fix = "Write it as YAML, in group_vars; an INI inventory holds only simple values well."
            wanted = "a list" if variable in _LISTS else "a mapping"
            yield Finding("bad_option", f"{variable} is {seen}, and must be {wanted}.", fix)
        elif variable in _LISTS:
            yield from _faults_in_list(
                variable, list(value), declared.get(_LISTS[variable][2], {}), unknown
            )
        else:
            faults = (
                _fault_in_mapping(variable, module, dict(value)) for module in _MAPPINGS[variable]
            )
            yield from list(filter(None, faults))[:1]


def likely_misspelt(names: Iterable[str]) -> Iterator[Finding]:
    """A slip in one of our own variables could aim a playbook at the wrong cluster. Others use gpu_ too."""
    for name in sorted(names):
        prefix, _underscore, rest = name.partition("_")
        if not rest or rest in _KNOWN.get(prefix, [rest]) or name.startswith(_ROLE_PREFIX):
            continue
        message, spellings = (
            f"Nothing reads the variable {name}.",
            (rest, re.sub("^(kube|k8s)_?", "", rest)),
        )
        if near := [
            each
            for word in spellings
            for each in difflib.get_close_matches(word, _KNOWN[prefix], 1, 0.82)
        ]:
            finding = Finding("variable_unknown", message, f"Did you mean {prefix}_{near[0]}?")
            yield finding if prefix == "gpufleet" else finding.as_warning()
        elif prefix == "gpufleet":
            yield Finding(
                "variable_unknown", message, "If it is your own, give it another prefix.", "warning"
            )


def _faults_in_switch(variable: str, value: Any) -> Iterator[Finding]:
    try:
        boolean(value)
    except TypeError:
        yield Finding("bad_option", f"{variable} is {value!r}.", "Give true or false.")


def _fault_in_mapping(variable: str, module: str, value: Json) -> Finding | None:
    required = {
        name: spec for name, spec in documented_spec(module).items() if spec.get("required")
    }
    options = {
        **{name: {} if spec["type"] == "dict" else "-" for name, spec in required.items()},
        **value,
    }
    return _fault(
        variable, module, options, require_sound_prices if module == "fleet_report" else None
    )


def _faults_in_list(
    variable: str, entries: list[Any], defaults: Any, unknown: Unknown
) -> Iterator[Finding]:
    module, key, _defaults = _LISTS[variable]
    if len(entries) > MOST_ENTRIES:
        message = f"{variable} has {len(entries):,} entries, and may have {MOST_ENTRIES:,}."
        yield Finding("too_large", message, "Split it.")
        return
    judge: Judge | None = partial(_require_sense, module, unknown)
    if not isinstance(defaults, Mapping) or _fault_in_mapping("", module, dict(defaults)):
        defaults, judge = (
            {},
            None,
        )  # their fault is named once, and an entry may make no sense without them
    for number, entry in enumerate(entries, 1):
        where = f"Entry {number} of {variable}"
        if isinstance(entry, Mapping):
            yield from filter(None, [_fault(where, module, {**defaults, **entry}, judge)])
        elif entry is not ...:
            yield Finding("bad_option", f"{where} is no mapping.", f"Write it as {{{key}: ...}}.")
    named = [
        entry
        for entry in entries
        if isinstance(entry, Mapping) and entry.get(key) not in (None, ...)
    ]
    times = Counter((str(entry.get("namespace")), str(entry[key]).rstrip("/")) for entry in named)
    if twice := [name for (_namespace, name), number in times.items() if number > 1]:
        yield Finding("bad_option", f"{variable} declares {some(twice)} twice.", "Keep one entry.")


def _fault(where: str, module: str, options: Json, judge: Judge | None) -> Finding | None:
    try:
        require_known(module, options)
        if _is_whole(options):
            typed = validated(module, options)
            if judge:
                judge(typed)
    except FleetError as error:
        return Finding("bad_option", f"{where}: {error.finding.message}", error.finding.fix)
    return None


def _require_sense(module: str, unknown: Unknown, options: Json) -> None:
    """What the module itself would refuse, as far as that shows without asking a host or the cluster."""
    if absent := unknown([*(options.get("hosts") or []), *(options.get("spares") or [])]):
        raise FleetError(
            "bad_option", f"The inventory has no host {some(absent)}.", "Name hosts as it does."
        )
    if module == "dataset_stage" and options["state"] == "present":
        spec_of(options)
    elif module == "supervised_run" and options["state"] == "started":
        require_launchable(options)
    elif module == "volcano_queue":
        require_legal_weight(options)


def _is_whole(value: Any) -> bool:
    parts = (
        value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    )
    return value is not ... and all(map(_is_whole, parts))
