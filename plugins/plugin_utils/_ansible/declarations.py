"""Judges what an inventory declares, by the options of the modules that will get it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.text import some
from ...module_utils._kube.pods import require_consistent
from ...module_utils._scheduling.queue import require_legal_weight
from .._dataset.spec import nested_dests, spec_of
from .._history.calls import rule_of
from .._report.audit import require_sound_prices
from .._supervisor.settings import require_launchable
from .options import documented_spec, require_known, validated

MOST_ENTRIES = 1000


class _List(NamedTuple):
    """A variable whose entries are each the options of one call of a module."""

    module: str
    unique_option: str  # no two entries may have the same
    defaults_variable: str = ""


_LISTS = {
    "gpufleet_datasets": _List("dataset_stage", "dest", "gpufleet_staging"),
    "gpufleet_queues": _List("volcano_queue", "name"),
    "gpufleet_runtimes": _List("training_runtime", "name"),
    "gpufleet_runs": _List("supervised_run", "name", "gpufleet_training"),
    "gpufleet_train_jobs": _List("train_job", "name"),
    "gpufleet_tf_jobs": _List("tf_job", "name"),
}
# The variables that hold options, each with the modules that get them.
_MAPPINGS = {
    "gpufleet_audit": ["fleet_report"],
    "gpufleet_burn": ["gpu_burn_check"],
    "gpufleet_health": ["gpu_health_info"],
    "gpufleet_history": ["node_history_info"],
    "gpufleet_mig": ["mig_config"],
    "gpufleet_nccl": ["nccl_check"],
    "gpufleet_pod": ["training_runtime", "tf_job"],
    "gpufleet_rdma": ["rdma_check"],
    "gpufleet_staging": ["dataset_stage"],
    "gpufleet_sweep": ["fleet_sweep"],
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
_NAMESPACES = "gpufleet_namespaces"
JUDGED = (*_LISTS, *_MAPPINGS, *_SWITCHES, _NAMESPACES)

Unknown = Callable[[Iterable[str]], list[str]]  # those of these hosts that the inventory lacks
_Judge = Callable[[Any], object]  # takes a module's options, and raises FleetError


def faults_in(declared: AnsibleData, unknown: Unknown) -> Iterator[Finding]:
    """`declared` has some of JUDGED, with `...` for what cannot be known yet."""
    for variable, value in declared.items():
        if value is ...:
            continue
        if variable in _SWITCHES:
            yield from _faults_in_switch(variable, value)
        elif variable == _NAMESPACES:
            yield from _faults_in_names(variable, value)
        elif variable in _LISTS:
            defaults = declared.get(_LISTS[variable].defaults_variable, {})
            yield from _faults_in_list(variable, value, defaults, unknown)
        else:
            yield from _faults_in_mapping(variable, value)


def _faults_in_switch(variable: str, value: Any) -> Iterator[Finding]:
    try:
        boolean(value)
    except TypeError:
        yield Finding("bad_option", f"{variable} is {value!r}.", "Give true or false.")


def _faults_in_names(variable: str, names: object) -> Iterator[Finding]:
    if not isinstance(names, list):
        yield _wrong_type(variable, names, "a list")
        return
    for number, name in enumerate(names, 1):
        if isinstance(name, (Mapping, list)) or name in (None, ""):
            message = f"Entry {number} of {variable} is no name."
            yield Finding("bad_option", message, "Write the list as [ml, research].")


def _wrong_type(variable: str, value: object, wanted: str) -> Finding:
    seen = "something else"
    if isinstance(value, str):
        seen = "text"
    elif value is None:
        seen = "empty"
    fix = "Write it as YAML, in group_vars; an INI inventory holds only simple values well."
    return Finding("bad_option", f"{variable} is {seen}, and must be {wanted}.", fix)


def _faults_in_mapping(variable: str, value: object) -> Iterator[Finding]:
    if not isinstance(value, Mapping):
        yield _wrong_type(variable, value, "a mapping")
        return
    for module in _MAPPINGS[variable]:
        fault = _fault_in_shared_options(variable, module, dict(value))
        if fault:
            yield fault
            return  # the next module would only say the same


def _fault_in_shared_options(variable: str, module: str, shared: AnsibleData) -> Finding | None:
    """Shared options need not hold the required ones, so stand-ins are judged in their place."""
    options: AnsibleData = {}
    for name, spec in documented_spec(module).items():
        if spec.get("required"):
            options[name] = {} if spec["type"] == "dict" else "-"
    options.update(shared)
    if module == "fleet_report":
        return _fault(variable, module, options, require_sound_prices)
    if module == "node_history_info":
        return _fault(variable, module, options, rule_of)
    if variable == "gpufleet_pod":
        return _fault(variable, module, options, require_consistent)
    return _fault(variable, module, options, None)


def _faults_in_list(
    variable: str, entries: object, defaults: object, unknown: Unknown
) -> Iterator[Finding]:
    if not isinstance(entries, list):
        yield _wrong_type(variable, entries, "a list")
        return
    if len(entries) > MOST_ENTRIES:
        message = f"{variable} has {len(entries):,} entries, and may have {MOST_ENTRIES:,}."
        yield Finding("too_large", message, "Split it.")
        return

    module, unique_option, _defaults_variable = _LISTS[variable]
    # Faulty defaults are named once, elsewhere, and without them an entry may make no sense.
    sound_defaults: AnsibleData = {}
    judge: _Judge | None = None
    if isinstance(defaults, Mapping) and not _fault_in_shared_options("", module, dict(defaults)):
        sound_defaults = dict(defaults)
        judge = partial(_require_sense, module, unknown)

    for number, entry in enumerate(entries, 1):
        where = f"Entry {number} of {variable}"
        if isinstance(entry, Mapping):
            fault = _fault(where, module, {**sound_defaults, **entry}, judge)
            if fault:
                yield fault
        elif entry is not ...:
            fix = f"Write it as {{{unique_option}: ...}}."
            yield Finding("bad_option", f"{where} is no mapping.", fix)

    twice = _declared_twice(entries, unique_option)
    if twice:
        yield Finding("bad_option", f"{variable} declares {some(twice)} twice.", "Keep one entry.")
    if module == "dataset_stage":
        yield from nested_dests(_present_dests(entries))


def _present_dests(entries: list[object]) -> list[str]:
    dests = []
    for entry in entries:
        if isinstance(entry, Mapping) and entry.get("state") != "absent":
            dests.append(entry.get("dest"))
    return [dest for dest in dests if isinstance(dest, str)]


def _declared_twice(entries: list[object], unique_option: str) -> list[str]:
    times: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        if isinstance(entry, Mapping) and entry.get(unique_option) not in (None, ...):
            name = str(entry[unique_option]).rstrip("/")
            times[str(entry.get("namespace")), name] += 1
    return [name for (_namespace, name), number in times.items() if number > 1]


def _fault(where: str, module: str, options: AnsibleData, judge: _Judge | None) -> Finding | None:
    try:
        require_known(module, options)
        if _is_fully_known(options):
            typed = validated(module, options)
            if judge:
                judge(typed)
    except FleetError as error:
        return Finding("bad_option", f"{where}: {error.finding.message}", error.finding.fix)
    return None


def _require_sense(module: str, unknown: Unknown, options: Any) -> None:
    """Refuses what the module would, as far as that shows without asking a host or the cluster."""
    hosts = options.get("hosts") or []
    spares = options.get("spares") or []
    absent = unknown([*hosts, *spares])
    if absent:
        message = f"The inventory has no host {some(absent)}."
        raise FleetError("bad_option", message, "Name hosts as it does.")
    if module == "dataset_stage" and options["state"] == "present":
        spec_of(options)
    elif module == "supervised_run" and options["state"] == "started":
        require_launchable(options)
    elif module == "volcano_queue":
        require_legal_weight(options)
    elif module in _MAPPINGS["gpufleet_pod"]:
        require_consistent(options)


def _is_fully_known(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_fully_known, value.values()))
    if isinstance(value, list):
        return all(map(_is_fully_known, value))
    return value is not ...
