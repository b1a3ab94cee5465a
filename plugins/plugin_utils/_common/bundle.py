"""Zips parts of the collection into a program that a node or a pod runs with plain Python."""

from __future__ import annotations

import ast
import base64
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path(__file__).parents[3]
_MODULE_UTILS = _ROOT / "plugins/module_utils"
_PACKAGE = "gpufleet_bundle"
# Parsing whole files would take ten times as long.
_RELATIVE_IMPORT = re.compile(rb"\n *(from \.[\w.]* import (?:\([^)]*\)|.*))")


def bundle(main: str, *other_entry_points: str, trainkit: bool = False) -> str:
    """A .pyz in base64 that calls `main.main()`, with all of module_utils that it imports.

    `other_entry_points` are the modules that are started by their name, and not imported.
    The same sources give the same bytes, so a hash names the bundle.
    """
    files = {}
    for path in imported_by(main, *other_entry_points):
        files[f"{_PACKAGE}/{path.relative_to(_MODULE_UTILS).as_posix()}"] = path.read_bytes()
    if trainkit:
        files.update(_trainkit())
    for name in list(files):
        for package in PurePosixPath(name).parents:
            if package.name:
                files.setdefault(f"{package}/__init__.py", b"")
    launcher = f"from {_PACKAGE}.{main} import main\nraise SystemExit(main())\n"
    files["__main__.py"] = launcher.encode()
    return _zipped(files)


def imported_by(*modules: str) -> set[Path]:
    """The files of these modules of module_utils, and of all that they import from there."""
    found: set[Path] = set()
    waiting = [_MODULE_UTILS / f"{module.replace('.', '/')}.py" for module in modules]
    while waiting:
        path = waiting.pop()
        if path not in found:
            found.add(path)
            waiting.extend(relative_imports(path))
    return found


def relative_imports(path: Path) -> Iterator[Path]:
    """The files that this one imports by a relative name, also inside a function."""
    for statement in _RELATIVE_IMPORT.findall(path.read_bytes()):
        node = ast.parse(statement).body[0]
        assert isinstance(node, ast.ImportFrom)
        source = path.parents[node.level - 1] / (node.module or "").replace(".", "/")
        if source.is_dir():
            yield from (source / f"{imported.name}.py" for imported in node.names)
        else:
            yield source.with_suffix(".py")


def trainkit_archive() -> str:
    """A zip for PYTHONPATH, in base64."""
    return _zipped(_trainkit())


def _trainkit() -> dict[str, bytes]:
    sources = _ROOT / "trainkit/src"
    paths = sources.glob("trainkit/**/*.py")
    return {path.relative_to(sources).as_posix(): path.read_bytes() for path in paths}


def _zipped(files: dict[str, bytes]) -> str:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in sorted(files.items()):
            zipped.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return base64.b64encode(archive.getvalue()).decode()
