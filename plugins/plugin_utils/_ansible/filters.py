"""Input checks that the filters share."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ansible.errors import AnsibleFilterError

from ...module_utils._common.findings import FleetError, Json


def lines_of(text: object, filter_name: str) -> list[str]:
    if isinstance(text, list) and all(isinstance(line, str) for line in text):
        return text  # stdout_lines
    if not isinstance(text, str):
        raise AnsibleFilterError(
            f"{filter_name} needs the text of a log, and got {type(text).__name__}."
        )
    return text.splitlines()


def on_mapping(function: Callable[[Json], Json], inputs: object) -> Json:
    if not isinstance(inputs, Mapping):
        raise AnsibleFilterError(
            f"{function.__name__} needs a mapping of inputs, and got {type(inputs).__name__}."
        )
    try:
        return function(dict(inputs))
    except FleetError as error:
        raise AnsibleFilterError(str(error)) from None
