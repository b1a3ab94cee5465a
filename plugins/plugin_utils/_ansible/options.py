"""Checks options against a module's own documentation, for modules that run on the controller."""

from __future__ import annotations

import difflib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.loader import fragment_loader
from ansible.utils.plugin_docs import get_docstring

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData
from .once import once_a_run

_MODULES = Path(__file__).parents[2] / "modules"
_SPEC_KEYS = ("type", "elements", "required", "default", "choices")
_TOLERATION: AnsibleData = {
    "key": {},
    "operator": {},
    "value": {},
    "effect": {},
    "tolerationSeconds": {},
}


def validated(module: str, options: AnsibleData) -> AnsibleData:
    """The options, converted to their types and with the defaults filled in, as plain data."""
    return _validated(module, documented_spec(module), options)


def validated_for_host(module: str, options: AnsibleData) -> AnsibleData:
    """As `validated`, but `~` and `$NAME` in the `path_options` are left for the host to expand."""
    spec = dict(documented_spec(module))
    for name in path_options(module):
        key = "type" if spec[name]["type"] == "path" else "elements"
        spec[name] = {**spec[name], key: "str"}
    return _validated(module, spec, _plain(options))  # else an error names Ansible's own types


def path_options(module: str) -> list[str]:
    names = []
    for name, option in documented_spec(module).items():
        if "path" in (option.get("type"), option.get("elements")):
            names.append(name)
    return names


def _validated(module: str, spec: AnsibleData, options: AnsibleData) -> AnsibleData:
    require_known(module, options)
    outcome = ArgumentSpecValidator(spec).validate(options)
    if outcome.error_messages:
        raise _refusal(module, outcome.errors.msg.rstrip("."))
    return _plain(outcome.validated_parameters)


def _plain(options: AnsibleData) -> AnsibleData:
    plain: AnsibleData = json.loads(json.dumps(options, default=str))
    return plain


def require_known(module: str, options: AnsibleData) -> None:
    """Raises FleetError for the first option or suboption that the module does not have."""
    _require_in_spec(module, documented_spec(module), options)


def those_of(module: str, options: AnsibleData) -> AnsibleData:
    """The part of some shared options that this module has."""
    return {name: value for name, value in options.items() if name in documented_spec(module)}


def _refusal(module: str, problem: str, hint: str = "") -> FleetError:
    fix = f"{hint}See `ansible-doc gpufleet.ops.{module}`."
    return FleetError("bad_option", f"The options of {module} are wrong: {problem}.", fix)


def _require_in_spec(module: str, spec: AnsibleData, options: object) -> None:
    if isinstance(options, list):
        for entry in options:
            _require_in_spec(module, spec, entry)
        return
    if not isinstance(options, Mapping):
        return  # the validator has better words for that
    for name, value in options.items():
        if name not in spec:
            raise _refusal(module, f"there is no option {name}", _hint(str(name), spec))
        if name == "tolerations":
            _require_in_spec(module, _TOLERATION, value)
        elif "options" in spec[name]:
            _require_in_spec(module, spec[name]["options"], value)


def _hint(misspelt: str, spec: AnsibleData) -> str:
    nearest = difflib.get_close_matches(misspelt, spec, 1)
    if not nearest:
        return ""
    return f"Did you mean {nearest[0]}? "


@cache
def documented_spec(module: str) -> AnsibleData:
    """The module's DOCUMENTATION, with its fragments, as an argument spec."""
    spec: AnsibleData = json.loads(once_a_run(f"spec of {module}", lambda: _spec_as_json(module)))
    return spec


def _spec_as_json(module: str) -> str:
    path = str(_MODULES / f"{module}.py")
    documentation = get_docstring(path, fragment_loader, plugin_type="module")[0]
    return json.dumps(_spec(documentation["options"]))


def _spec(options: AnsibleData) -> AnsibleData:
    spec = {}
    for name, option in options.items():
        spec[name] = {key: option[key] for key in _SPEC_KEYS if key in option}
        if "suboptions" in option:
            spec[name]["options"] = _spec(option["suboptions"])
    return spec
