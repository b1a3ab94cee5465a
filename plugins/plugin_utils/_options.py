"""Checks options against a module's own documentation, for modules that run on the controller."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.errors import UnsupportedError
from ansible.plugins.loader import fragment_loader
from ansible.utils.plugin_docs import get_docstring

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError, Json

_MODULES = Path(__file__).parent.parent / "modules"


def validated(module: str, options: Json) -> Json:
    """The options, converted to their types and with the defaults filled in, as plain data."""
    outcome = ArgumentSpecValidator(documented_spec(module)).validate(options)
    if outcome.error_messages:
        problem = outcome.errors.msg.rstrip(".")
        if isinstance(outcome.errors[0], UnsupportedError):
            problem = f"there is no option {problem}"
        fix = f"See `ansible-doc gpufleet.ops.{module}`."
        raise FleetError("bad_option", f"The options of {module} are wrong: {problem}.", fix)
    plain: Json = json.loads(json.dumps(outcome.validated_parameters, default=str))
    return plain


@cache
def documented_spec(module: str) -> Json:
    documentation = get_docstring(str(_MODULES / f"{module}.py"), fragment_loader, is_module=True)[0]
    return _spec(documentation["options"])


def _spec(options: Json) -> Json:
    spec = {}
    for name, option in options.items():
        spec[name] = {
            key: option[key] for key in ("type", "elements", "required", "default", "choices") if key in option
        }
        if "suboptions" in option:
            spec[name]["options"] = _spec(option["suboptions"])
    return spec
