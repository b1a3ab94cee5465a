"""Keeps the bundle's modules compiled, which is most of the time that a start takes.

Python keeps no bytecode for what it imports from an archive, and compiles each module twice.
"""

from __future__ import annotations

import hashlib
import importlib.util
import marshal
import os
import re
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import cast

from .._common.state import state_home, write_atomically

FOLDER = "compiled"  # in the state folder
_DIGEST_BYTES = 32
_MOST_FILES = 600  # a release has about 200, for each Python
_OUR_NAME = re.compile(r"[0-9a-f]{32}|\.[0-9a-f]{32}\.\w+")  # or that of a draft


def use_cache(*, may_write: bool) -> None:
    """For all that is imported from this bundle from now on."""
    bundle = Path(__file__).parents[2]
    if bundle.is_file():
        sys.meta_path.insert(0, _Importer(bundle, may_write))


class _Importer:
    def __init__(self, bundle: Path, may_write: bool) -> None:
        self._bundle = bundle
        self._archive = zipfile.ZipFile(bundle)
        self._members = set(self._archive.namelist())
        self._may_write = may_write
        self._has_pruned = False

    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Packages are empty, and are left to Python."""
        if _member_of(name) not in self._members:
            return None
        origin = str(self._bundle / _member_of(name))
        spec = ModuleSpec(name, self, origin=origin)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, _spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        exec(self._code_of(_member_of(module.__name__)), vars(module))

    def get_source(self, name: str) -> str:
        """For tracebacks."""
        return self._archive.read(_member_of(name)).decode()

    def _code_of(self, member: str) -> CodeType:
        """A file is named for its source and this Python, and begins with a digest of the rest."""
        source = self._archive.read(member)
        key = hashlib.sha256(importlib.util.MAGIC_NUMBER + member.encode() + source)
        path = state_home() / FOLDER / key.hexdigest()[:32]
        with suppress(OSError), open(path, "rb") as file:
            # Under become, HOME may still be the SSH user's.
            is_ours = os.fstat(file.fileno()).st_uid == os.geteuid()
            stored = file.read()
            digest, compiled = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if is_ours and digest == hashlib.sha256(compiled).digest():
                return cast(CodeType, marshal.loads(compiled))

        code = compile(source, member, "exec", dont_inherit=True)
        if self._may_write:
            self._prune_once(path.parent)
            with suppress(OSError):  # the next start compiles it again
                _store(path, marshal.dumps(code))
        return code

    def _prune_once(self, folder: Path) -> None:
        if not self._has_pruned:
            self._has_pruned = True
            with suppress(OSError):  # such as another start that is pruning too
                _prune(folder)


def _member_of(module: str) -> str:
    return module.replace(".", "/") + ".py"


def _store(path: Path, compiled: bytes) -> None:
    """It is not flushed, as the digest shows a file that a power cut has torn."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, hashlib.sha256(compiled).digest() + compiled, durable=False)


def _prune(path: Path) -> None:
    """Removes the oldest files. One that is still wanted is compiled again."""
    # A descriptor, so that nobody can swap the folder after the check.
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(folder).st_uid != os.geteuid():
            return
        written = {}
        for name in filter(_OUR_NAME.fullmatch, os.listdir(folder)):
            written[name] = os.lstat(name, dir_fd=folder).st_mtime
        oldest_first = sorted(written, key=written.__getitem__)
        for name in oldest_first[:-_MOST_FILES]:
            os.unlink(name, dir_fd=folder)
    finally:
        os.close(folder)
