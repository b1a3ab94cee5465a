"""How every module ends, and how an action plugin calls into an internal one."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping

from ansible.module_utils.basic import AnsibleModule

from .findings import Finding, FleetError, Json, as_dicts, errors, failure, warnings_of


def outcome(work: Callable[[], Json]) -> Json:
    """The task's result. An error among the `findings` that `work` returns or raises fails it."""
    try:
        result = work()
    except FleetError as error:
        result = {"findings": [error.finding]}
    except OSError as error:
        fix = "Check the path, its free space and its permissions; the task may need become."
        result = {"findings": [Finding("os_error", f"{error}.", fix)]}
    findings = result.get("findings", [])
    return {**result, **(failure(findings) if errors(findings) else {"findings": as_dicts(findings)})}


def finish(module: AnsibleModule, work: Callable[[], Json]) -> None:
    result = outcome(work)
    for warning in warnings_of(result):
        module.warn(warning)
    if result.get("failed"):
        module.fail_json(**result)
    module.exit_json(**result)


def request(function: Callable[..., Mapping[str, object]], **arguments: object) -> Json:
    """The options that make an internal module call `function`.

    They are one opaque value: Ansible then logs none of it, yet does not censor every word of it in the result.
    """
    return {"request": base64.b64encode(json.dumps([function.__name__, arguments]).encode()).decode()}


def serve(module: AnsibleModule, *functions: Callable[..., Mapping[str, object]]) -> None:
    name, arguments = json.loads(base64.b64decode(module.params["request"]))
    function = next(function for function in functions if function.__name__ == name)
    finish(module, lambda: dict(function(**arguments)))
