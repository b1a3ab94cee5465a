"""What all workers of a playbook need, and only the first should make."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path

from ansible import constants

from ...module_utils._common.state import locked, write_atomically


def run_folder() -> Path:
    """Private to this run of Ansible, which removes it at its end."""
    return Path(vars(constants)["DEFAULT_LOCAL_TMP"])


def shared_file(name: str) -> Path:
    """`name` may be any text."""
    return run_folder() / f"gpufleet-{hashlib.sha256(name.encode()).hexdigest()}"


def once_a_run(name: str, make: Callable[[], str]) -> str:
    path = shared_file(name)
    if not path.exists():
        with locked(path.with_suffix(".lock")):
            if not path.exists():
                write_atomically(path, make().encode(), durable=False)
    return path.read_bytes().decode()
