"""Ties a run to the versions of its datasets that were current when it began."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from .._common.findings import FleetError
from .store import Store

# An absolute path within a word such as --data=/mnt/nvme/dataset/train, or a whole value with spaces in it.
_PATH = re.compile(r"(?<![\w./-])/[^\s=,:;'\"]+")
_VALUE = re.compile(r"(?:^|(?<==))/.*")


def pinned(text: str, pins: dict[str, str]) -> str:
    """`text`, with each staged dataset's path turned into its version's. New ones are added to `pins`."""

    def pin(match: re.Match[str]) -> str:
        path = PurePosixPath(match[0])
        for dest in (str(each) for each in (path, *path.parents) if each.name):
            if (
                not os.path.isdir(pins.get(dest, ""))
                and os.path.islink(dest)
                and (version := Store(dest).current())
            ):
                pins[dest] = str(version)
            if dest in pins and match[0].startswith(dest):
                return pins[dest] + match[0][len(dest) :]
        return match[0]

    return _PATH.sub(pin, _VALUE.sub(pin, text))


def paths_in(text: str) -> list[str]:
    return list(dict.fromkeys([*_VALUE.findall(text), *_PATH.findall(text)]))


def current_digests(texts: Iterable[str]) -> dict[str, str]:
    """The staged datasets that `texts` name, each with the start of its digest, which is the same on every node."""
    pins: dict[str, str] = {}
    for text in texts:
        pinned(text, pins)
    return {dest: os.path.basename(version).partition("-")[0] for dest, version in pins.items()}


def local_pins(digests: dict[str, str]) -> dict[str, str]:
    """Where this node keeps those versions. A folder that was accepted in place has only one."""
    pins = {}
    for dest, digest in digests.items():
        store = Store(dest)
        if store.is_foreign():
            continue
        copies = [each for each in store.versions.glob(f"{digest}*") if each.is_dir()]
        if not copies:
            message = f"{dest} is not here in the version {digest}, with which the run began."
            raise FleetError("data_missing", message, "Stage that version on this host.")
        pins[dest] = str(store.current() if store.current() in copies else max(copies))
    return pins
