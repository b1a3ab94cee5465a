"""Checks options against a module's own documentation, for modules that run on the controller."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.loader import fragment_loader
from ansible.utils.plugin_docs import get_docstring

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData

_MODULES = Path(__file__).parents[2] / "modules"
_TOLERATION: AnsibleData = {
    name: {} for name in ("key", "operator", "value", "effect", "tolerationSeconds")
}


def validated(module: str, options: AnsibleData) -> AnsibleData:
    """The options, converted to their types and with the defaults filled in, as plain data."""
    require_known(module, options)
    outcome = ArgumentSpecValidator(documented_spec(module)).validate(options)
    if outcome.error_messages:
        raise _refusal(module, outcome.errors.msg.rstrip("."))
    plain: AnsibleData = json.loads(json.dumps(outcome.validated_parameters, default=str))
    return plain


def require_known(module: str, options: AnsibleData) -> None:
    for name, nearest in _misspelt(documented_spec(module), options):
        raise _refusal(
            module, f"there is no option {name}", f"Did you mean {nearest[0]}? " if nearest else ""
        )


def those_of(module: str, options: AnsibleData) -> AnsibleData:
    """The part of some shared options that this module has."""
    return {name: value for name, value in options.items() if name in documented_spec(module)}


def _refusal(module: str, problem: str, hint: str = "") -> FleetError:
    fix = f"{hint}See `ansible-doc gpufleet.ops.{module}`."
    return FleetError("bad_option", f"The options of {module} are wrong: {problem}.", fix)


def _misspelt(spec: AnsibleData, options: object) -> Iterator[tuple[str, list[str]]]:
    """Each unknown option, with the one that it resembles."""
    for each in options if isinstance(options, list) else [options]:
        for name, value in each.items() if isinstance(each, Mapping) else ():
            if name not in spec:
                yield name, difflib.get_close_matches(str(name), spec, 1)
            elif name == "tolerations":
                yield from _misspelt(_TOLERATION, value)
            elif "options" in spec[name]:
                yield from _misspelt(spec[name]["options"], value)


@cache
def documented_spec(module: str) -> AnsibleData:
    documentation = get_docstring(
        str(_MODULES / f"{module}.py"), fragment_loader, plugin_type="module"
    )[0]
    return _spec(documentation["options"])


def _spec(options: AnsibleData) -> AnsibleData:
    spec = {}
    for name, option in options.items():
        spec[name] = {
            key: option[key]
            for key in ("type", "elements", "required", "default", "choices")
            if key in option
        }
        if "suboptions" in option:
            spec[name]["options"] = _spec(option["suboptions"])
    return spec
