"""Input checks that the filters share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from ansible.errors import AnsibleFilterError

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData

Result = TypeVar("Result")


def log_of(text: object, filter_name: str) -> str | list[str]:
    if isinstance(text, list):  # stdout_lines
        lines = list(iter(text))  # Ansible's lists are lazy, and each pass over one is slow
        if all(isinstance(line, str) for line in lines):
            return lines
    if not isinstance(text, str):
        raise AnsibleFilterError(
            f"{filter_name} needs the text of a log, and got {type(text).__name__}."
        )
    return text


def on_mapping(function: Callable[[AnsibleData], Result], inputs: object) -> Result:
    """Calls a domain's function with a user's mapping. A FleetError becomes the filter's error."""
    if not isinstance(inputs, Mapping):
        raise AnsibleFilterError(
            f"{function.__name__} needs a mapping of inputs, and got {type(inputs).__name__}."
        )
    try:
        return function(dict(inputs))
    except FleetError as error:
        raise AnsibleFilterError(str(error)) from None
