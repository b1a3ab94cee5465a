"""Reads a run's code folder on the controller, as git would see it."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import stat
import tarfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from ...module_utils._common.findings import FleetError
from ...module_utils._common.text import size, some
from ...module_utils._supervisor.node.code import MOST_BYTES
from ...module_utils._supervisor.request import CodeArchive

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MOST_FILES = 20_000

_NEVER_SHIPPED = (".git", "__pycache__")


class File(NamedTuple):
    path: str
    mode: int
    content: bytes
    is_link: bool = False  # its content is then its target


class Rules(NamedTuple):
    """One .gitignore."""

    folder: Path
    patterns: GitIgnoreSpec


class Code:
    """The files to ship, in memory. Raises FleetError if there are none, or too much."""

    def __init__(self, folder: Path, output: str | None = None) -> None:
        """`output` is a path within it that the run saves to, and that is never shipped."""
        self._folder = folder
        self._output = folder / os.path.normpath(output) if output else None
        self._sizes: Counter[str] = Counter()  # by the folder's own entries
        self.files: list[File] = []
        for path in self._walk(folder, _rules_above(folder)):
            self.files.append(self._read(path))
        if not self.files:
            message = f"The code folder {folder} has no file that .gitignore lets through."
            raise FleetError("bad_option", message, "Correct code, or the .gitignore.")

    def digest(self) -> str:
        """Of names, contents and who may run them. Times and owners do not count."""
        digest = hashlib.sha256()
        for file in self.files:
            header = f"{file.path!a} {file.mode:o} {file.is_link} {len(file.content)}\n"
            digest.update(header.encode())
            digest.update(file.content)
        return digest.hexdigest()[:16]

    def archive(self) -> CodeArchive:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3) as tar:
            for file in self.files:
                member = tarfile.TarInfo(file.path)
                member.mode = file.mode
                if file.is_link:
                    member.type = tarfile.SYMTYPE
                    member.linkname = os.fsdecode(file.content)
                    tar.addfile(member)
                else:
                    member.size = len(file.content)
                    tar.addfile(member, io.BytesIO(file.content))
        content = base64.b64encode(packed.getvalue()).decode()
        return CodeArchive(digest=self.digest(), content=content)

    def require_script(self, script: str) -> None:
        """`script` is relative to the folder. One that lies behind a link is not judged."""
        wanted = PurePosixPath(os.path.normpath(script))
        if any(wanted.is_relative_to(file.path) for file in self.files):
            return
        why = ", as .gitignore leaves it out" if (self._folder / wanted).exists() else ""
        message = f"The script {script} is not among what is shipped from {self._folder}{why}."
        raise FleetError("bad_option", message, "Correct the command or code.")

    def _walk(self, folder: Path, rules: list[Rules]) -> Iterator[Path]:
        rules = [*rules, *_rules_in(folder)]
        for path in sorted(folder.iterdir()):
            if path.name in _NEVER_SHIPPED or path == self._output:
                continue
            is_folder = path.is_dir() and not path.is_symlink()
            if _is_ignored(path, rules, is_folder=is_folder):
                continue
            if is_folder:
                yield from self._walk(path, rules)
            elif path.is_symlink() or path.is_file():
                yield path

    def _read(self, path: Path) -> File:
        name = path.relative_to(self._folder)
        found = path.lstat()
        self._sizes[name.parts[0]] += found.st_size
        self._require_within_limits()
        if path.is_symlink():
            return File(name.as_posix(), 0o777, os.fsencode(os.readlink(path)), is_link=True)
        mode = 0o755 if found.st_mode & stat.S_IXUSR else 0o644
        return File(name.as_posix(), mode, path.read_bytes())

    def _require_within_limits(self) -> None:
        if len(self.files) < MOST_FILES and self._sizes.total() <= MOST_BYTES:
            return
        largest = [f"{name} ({size(total)} or more)" for name, total in self._sizes.most_common(3)]
        message = (
            f"The code folder {self._folder} has more than {size(MOST_BYTES)} "
            f"or {MOST_FILES:,} files. The most is in {some(largest)}."
        )
        fix = "Put data and environments in .gitignore, and stage data as a dataset."
        raise FleetError("too_large", message, fix)


def find_folder(code: str, bases: Iterable[str]) -> Path:
    """A relative path may start from any of `bases`, as long as that leaves no doubt."""
    tried = dict.fromkeys(Path(base, os.path.expanduser(code)).resolve() for base in bases)
    found = [str(path) for path in tried if path.is_dir()]
    if not found:
        message = f"The controller has no code folder {' or '.join(map(str, tried))}."
        raise FleetError("bad_option", message, "Give the folder that holds the script.")
    if len(found) > 1:
        message = f"The code folder {code} could be {' or '.join(found)}."
        raise FleetError("bad_option", message, "Give its full path; {{ inventory_dir }} helps.")
    return Path(found[0])


def _rules_above(folder: Path) -> list[Rules]:
    """Those of the repository that the folder lies in, the outermost first."""
    lineage = _up_to_repository(folder)
    rules: list[Rules] = []
    for parent in reversed(lineage[1:]):
        rules += _rules_in(parent)
    # A folder that the repository ignores whole, such as a build, was named on purpose.
    if any(_is_ignored(each, rules, is_folder=True) for each in lineage[:-1]):
        return []
    return rules


def _up_to_repository(folder: Path) -> list[Path]:
    """The folder and its parents, as far as the root of its repository; none if it is in none."""
    lineage = []
    for each in (folder, *folder.parents):
        lineage.append(each)
        if (each / ".git").exists():
            return lineage
    return []


def _rules_in(folder: Path) -> Iterator[Rules]:
    try:
        from pathspec import GitIgnoreSpec
    except ImportError as error:
        message = "The controller lacks the Python package pathspec, which reads .gitignore."
        raise FleetError("pathspec_missing", message, "Run `pip install pathspec`.") from error
    path = folder / ".gitignore"
    if not path.is_file():
        return
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
        yield Rules(folder, GitIgnoreSpec.from_lines(lines))
    except ValueError as error:
        message = f"{path} cannot be read: {error}."
        raise FleetError("bad_option", message, "Correct that line.") from error


def _is_ignored(path: Path, rules: list[Rules], *, is_folder: bool) -> bool:
    """The innermost .gitignore that has a word on it decides."""
    for each in reversed(rules):
        if each.folder in path.parents:
            name = path.relative_to(each.folder).as_posix()
            if is_folder:
                name += "/"
            verdict = each.patterns.check_file(name).include
            if verdict is not None:
                return verdict
    return False
