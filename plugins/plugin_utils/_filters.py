"""Input checks that the filters share."""

from __future__ import annotations

from ansible.errors import AnsibleFilterError


def lines_of(text: object, filter_name: str) -> list[str]:
    if isinstance(text, list) and all(isinstance(line, str) for line in text):
        return text  # stdout_lines
    if not isinstance(text, str):
        raise AnsibleFilterError(f"{filter_name} needs the text of a log, and got {type(text).__name__}.")
    return text.splitlines()
