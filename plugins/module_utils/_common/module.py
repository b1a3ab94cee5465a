"""How every module ends, and how an internal one answers an action plugin."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from .findings import Finding, FleetError, as_dicts, errors, failure, warnings_of
from .foreign import AnsibleData

if TYPE_CHECKING:
    from typing import ParamSpec

    from ansible.module_utils.basic import AnsibleModule

    Parameters = ParamSpec("Parameters")

Reply = TypeVar("Reply", bound=Mapping[str, object], covariant=True)

# In the result of an internal module whose function returned, and did not raise.
REPLIED = "replied"


def outcome(work: Callable[[], Mapping[str, object]], *, report_only: bool = False) -> AnsibleData:
    """The task's result. An error among the `findings` that `work` returns or raises fails it.

    With `report_only`, those that it returns are what the task was asked for, and fail nothing.
    """
    result: AnsibleData
    try:
        result = dict(work())
        if report_only:
            return {**result, "findings": as_dicts(result.get("findings", []))}
    except FleetError as error:
        result = {"findings": [error.finding]}
    except OSError as error:
        fix = "Check the path, its free space and its permissions; the task may need become."
        result = {"findings": [Finding("os_error", f"{error}.", fix)]}
    findings = result.get("findings", [])
    if errors(findings):
        return {**result, **failure(findings)}
    return {**result, "findings": as_dicts(findings)}


def finish(
    module: AnsibleModule, work: Callable[[], Mapping[str, object]], *, report_only: bool = False
) -> None:
    """Ends the module with the outcome of `work`. Its warnings are shown, unless `report_only`."""
    result = outcome(work, report_only=report_only)
    if not report_only:
        for warning in warnings_of(result):
            module.warn(warning)
    if result.get("failed"):
        module.fail_json(**result)
    module.exit_json(**result)


@dataclass(frozen=True)
class Request(Generic[Reply]):
    """A call of a function that an internal module serves on a host."""

    function: str
    arguments: Mapping[str, object]
    module: str  # the Python module that has the function

    def as_options(self) -> dict[str, str]:
        """One opaque value: Ansible then logs none of it, yet censors no word of the result."""
        text = json.dumps([self.function, self.arguments])
        return {"request": base64.b64encode(text.encode()).decode()}


def request(
    function: Callable[Parameters, Reply], *args: Parameters.args, **arguments: Parameters.kwargs
) -> Request[Reply]:
    """mypy checks the arguments against the function. They are given by name, and must be JSON."""
    assert not args
    return Request(function.__name__, arguments, function.__module__)


def named_in(options: Mapping[str, object]) -> tuple[str, AnsibleData]:
    """The function's name and its arguments, from the options of a Request."""
    name, arguments = json.loads(base64.b64decode(str(options["request"])))
    return name, arguments


def answer(options: AnsibleData, *functions: Callable[..., Mapping[str, object]]) -> AnsibleData:
    """Calls the one of `functions` that the options of a Request name."""
    name, arguments = named_in(options)
    by_name = {function.__name__: function for function in functions}
    return {**by_name[name](**arguments), REPLIED: True}


def serve(
    module: AnsibleModule,
    *functions: Callable[..., Mapping[str, object]],
    not_in_check_mode: Sequence[Callable[..., object]] = (),
) -> None:
    name, _arguments = named_in(module.params)
    if module.check_mode and name in [function.__name__ for function in not_in_check_mode]:
        module.exit_json(changed=False)
    finish(module, lambda: answer(module.params, *functions))
