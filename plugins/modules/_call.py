#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _call
short_description: Internal; runs the collection's functions on a host
version_added: 0.1.0
description:
  - Not for use in playbooks, and may change in any release.
  - It imports nothing of Ansible, so Ansible sends this file alone, with the options written into
    it. The code to run is one of them.
  - It keeps that code's bytecode in C(~/.local/state/gpufleet/bytecode), as compiling would take
    longer than most calls.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.request
options:
  bundle:
    description: The sources, as a zip archive in base64.
    type: str
    required: true
  digest:
    description: The hash of O(bundle).
    type: str
    required: true
  keep:
    description: Whether the bytecode may be written to the host.
    type: bool
    required: true
"""

EXAMPLES = r"""
# Called by the collection's action plugins.
"""

RETURN = r"""
# What the function that the request names returns.
"""

import sys

# Python puts the working folder first, where anyone's json.py may lie.
if __name__ == "__main__" and sys.path[0] == "":
    del sys.path[0]

import binascii
import importlib
import json
import marshal
import os
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER
from types import CodeType, ModuleType

_OPTIONS = r"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"""
_OLDEST_PYTHON = (3, 9)
_MOST_FILES = 40  # those of about two releases
_CHECKSUM_BYTES = 4

STARTED = "gpufleet: started"


class _Importer:
    """Imports from memory, so nothing that happens to the cache disturbs a call."""

    def __init__(self, code: dict[str, CodeType]) -> None:
        self._code = code

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._code:
            return None
        is_package = self._code[name].co_filename.endswith("/__init__.py")
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None  # the ordinary kind

    def exec_module(self, module: ModuleType) -> None:
        exec(self._code[module.__name__], vars(module))


def compiled(bundle: str) -> dict[str, CodeType]:
    """By module name."""
    # Only here, as these imports take longer than reading the cache.
    import io
    import zipfile

    code = {}
    with zipfile.ZipFile(io.BytesIO(binascii.a2b_base64(bundle))) as archive:
        for path in archive.namelist():
            name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            code[name] = compile(archive.read(path), path, "exec", dont_inherit=True, optimize=0)
    return code


def cached(bundle: str, digest: str, *, keep: bool) -> dict[str, CodeType]:
    """As `compiled`. A cache that is missing, damaged, full or another's only costs time."""
    name = f"{digest}-{MAGIC_NUMBER.hex()}"
    try:
        folder = _open_private(_cache_folder(), create=keep)
    except OSError:
        return compiled(bundle)
    try:
        code = _read(folder, name)
    except (OSError, ValueError):
        code = compiled(bundle)
        if keep:
            with suppress(OSError):
                _write(folder, name, code)
                _prune(folder)
    os.close(folder)
    return code


def _cache_folder() -> str:
    """In state.state_home(), which cannot be imported yet."""
    states = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(states, "gpufleet/bytecode")


def _open_private(path: str, *, create: bool) -> int:
    """A descriptor, so that nobody can swap the folder after the check."""
    if create and _is_in_own_folder(path):
        os.makedirs(path, 0o700, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    status = os.fstat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        os.close(folder)
        raise PermissionError(path)
    return folder


def _is_in_own_folder(path: str) -> bool:
    """Under become, HOME may still be the SSH user's, who could not use folders of root's."""
    existing = os.path.abspath(path)
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    return os.stat(existing).st_uid == os.geteuid()


def _checksum(content: bytes) -> bytes:
    return binascii.crc32(content).to_bytes(_CHECKSUM_BYTES, "big")


def _read(folder: int, name: str) -> dict[str, CodeType]:
    with open(os.open(name, os.O_RDONLY, dir_fd=folder), "rb") as file:
        checksum = file.read(_CHECKSUM_BYTES)
        content = file.read()
    if not content or checksum != _checksum(content):
        raise ValueError(name)  # it is not flushed, so a power cut may tear it
    code: dict[str, CodeType] = marshal.loads(content)
    return code


def _write(folder: int, name: str, code: dict[str, CodeType]) -> None:
    content = marshal.dumps(code)
    draft = f".{name}.{os.urandom(8).hex()}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(content) + content)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise


def _prune(folder: int) -> None:
    written = {name: os.stat(name, dir_fd=folder).st_mtime for name in os.listdir(folder)}
    oldest_first = sorted(written, key=written.__getitem__)
    for name in oldest_first[:-_MOST_FILES]:
        os.unlink(name, dir_fd=folder)


def _leave_forbidden_folder() -> None:
    """Under become, the working folder is still the SSH user's home."""
    if not os.access(".", os.R_OK | os.X_OK):
        home = os.path.expanduser("~")
        os.chdir(home if os.access(home, os.R_OK | os.X_OK) else "/")


def main() -> None:
    print(STARTED, flush=True)  # from here on, the controller must not send the request again
    if sys.version_info < _OLDEST_PYTHON:
        message = f"{sys.executable} is Python {sys.version.split()[0]}; 3.9 or later is needed."
        print(json.dumps({"failed": True, "msg": message}))
        return
    _leave_forbidden_folder()
    options = json.loads(_OPTIONS)
    code = cached(options["bundle"], options["digest"], keep=options["keep"])
    sys.meta_path.insert(0, _Importer(code))
    importlib.import_module("gpufleet_bundle._common.calls").main(options["request"])


if __name__ == "__main__":
    main()
