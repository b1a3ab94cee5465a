"""The internal modules: which function a request names, and where it may run."""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable, Mapping
from types import ModuleType

from ...module_utils._common.calls import Call
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.module import Request, answer, named_in, outcome
from .call_action import as_call

_MODULES = "ansible_collections.gpufleet.ops.plugins.modules"


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{_MODULES}.{name.rpartition('.')[2]}")


def serves_requests(module: str) -> bool:
    """Imports the module if it is an internal one."""
    return module.startswith("gpufleet.ops._") and hasattr(_module(module), "SERVED")


def call_for(module: str, options: Mapping[str, object], *, check_mode: bool) -> Call | None:
    """None for a function that the module holds back, as it has no check mode."""
    name, arguments = named_in(options)
    function = _by_name(module, "SERVED")[name]
    if check_mode and name in _by_name(module, "NOT_IN_CHECK_MODE"):
        return None
    return as_call(Request(name, arguments, function.__module__))


def runs_in_any_process(module: str, options: Mapping[str, object]) -> bool:
    """Whether the function starts no process and needs no time limit."""
    if not serves_requests(module):
        return False
    name, _arguments = named_in(options)
    return name in _by_name(module, "IN_ANY_PROCESS")


def run_here(module: str, options: Mapping[str, object]) -> AnsibleData:
    """The result that the module would give on the controller."""
    result = outcome(lambda: answer(dict(options), *_module(module).IN_ANY_PROCESS))
    return {"changed": False, **json.loads(json.dumps(result))}


def _by_name(module: str, declaration: str) -> dict[str, Callable[..., object]]:
    functions = getattr(_module(module), declaration, ())
    return {function.__name__: function for function in functions}
