"""Ties a run to the versions of its datasets that were current when it began."""

from __future__ import annotations

import os
import re
from pathlib import PurePosixPath

from .store import Store

# An absolute path within a word such as --data=/mnt/nvme/dataset/train, or a whole value with spaces in it.
_PATH = re.compile(r"(?<![\w./-])/[^\s=,:;'\"]+")
_VALUE = re.compile(r"(?:^|(?<==))/.*")


def pinned(text: str, pins: dict[str, str]) -> str:
    """`text`, with each staged dataset's path turned into its version's. New ones are added to `pins`."""

    def pin(match: re.Match[str]) -> str:
        path = PurePosixPath(match[0])
        for dest in (str(each) for each in (path, *path.parents) if each.name):
            if not os.path.isdir(pins.get(dest, "")) and os.path.islink(dest) and (version := Store(dest).current()):
                pins[dest] = str(version)
            if dest in pins and match[0].startswith(dest):
                return pins[dest] + match[0][len(dest) :]
        return match[0]

    return _PATH.sub(pin, _VALUE.sub(pin, text))
