"""Ties a run to the versions of its datasets that were current when it began."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from .._common.findings import FleetError
from .store import Store

# An absolute path within a word, as in --data=/mnt/nvme/dataset/train.
_PATH = re.compile(r"(?<![\w./-])/[^\s=,:;'\"]+")
# A whole word or value that starts with a slash. It may have spaces in it.
_VALUE = re.compile(r"(?:^|(?<==))/.*")


def pinned(text: str, pins: dict[str, str]) -> str:
    """`text`, with each staged dataset's path turned into its version's.

    `pins` maps a dest to the folder of its version. A dataset that it lacks is added to it.
    """

    def pin(match: re.Match[str]) -> str:
        return _pinned_path(match[0], pins)

    text = _VALUE.sub(pin, text)
    return _PATH.sub(pin, text)


def _pinned_path(text: str, pins: dict[str, str]) -> str:
    path = PurePosixPath(text)
    for candidate in (path, *path.parents):
        if not candidate.name:
            continue
        dest = str(candidate)
        has_good_pin = dest in pins and os.path.isdir(pins[dest])
        if not has_good_pin and os.path.islink(dest):
            version = Store(dest).current()
            if version:
                pins[dest] = str(version)
        if dest in pins and text.startswith(dest):
            return pins[dest] + text[len(dest) :]
    return text


def paths_in(text: str) -> list[str]:
    """What may be an absolute path in a word of a command, each once."""
    return list(dict.fromkeys([*_VALUE.findall(text), *_PATH.findall(text)]))


def current_digests(texts: Iterable[str]) -> dict[str, str]:
    """The staged datasets that `texts` name, each with the start of its digest.

    Unlike the name of a version's folder, that is the same on every node.
    """
    pins: dict[str, str] = {}
    for text in texts:
        pinned(text, pins)
    digests = {}
    for dest, version in pins.items():
        digests[dest] = os.path.basename(version).partition("-")[0]
    return digests


def local_pins(digests: dict[str, str]) -> dict[str, str]:
    """Where this node keeps those versions. Raises FleetError if it lacks one."""
    pins = {}
    for dest, digest in digests.items():
        store = Store(dest)
        if store.is_foreign():  # a folder that was accepted in place has only one version
            continue
        copies = [path for path in store.versions.glob(f"{digest}*") if path.is_dir()]
        if not copies:
            message = f"{dest} is not here in the version {digest}, with which the run began."
            raise FleetError("data_missing", message, "Stage that version on this host.")
        current = store.current()
        if current in copies:
            pins[dest] = str(current)
        else:
            pins[dest] = str(max(copies))
    return pins
