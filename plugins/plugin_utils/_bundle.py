"""Zips parts of the collection into a program that a node or a pod runs with plain Python."""

from __future__ import annotations

import base64
import io
import zipfile
from pathlib import Path, PurePosixPath

_ROOT = Path(__file__).parent.parent.parent
_PACKAGE = "gpufleet_bundle"


def bundle(main: str, *patterns: str, trainkit: bool = False) -> str:
    """The files of module_utils that `patterns` match, as a .pyz in base64 that calls `main.main()`.

    The same sources give the same bytes, so a hash names the bundle.
    """
    files = _read(_ROOT / "plugins/module_utils", _PACKAGE, patterns)
    if trainkit:
        files.update(_trainkit())
    for package in {parent for name in files for parent in PurePosixPath(name).parents if parent.name}:
        files.setdefault(f"{package}/__init__.py", b"")
    files["__main__.py"] = f"from {_PACKAGE}.{main} import main\nraise SystemExit(main())\n".encode()
    return _zipped(files)


def trainkit_archive() -> str:
    """A zip for PYTHONPATH, in base64."""
    return _zipped(_trainkit())


def _trainkit() -> dict[str, bytes]:
    return _read(_ROOT / "trainkit/src/trainkit", "trainkit", ("**/*.py",))


def _zipped(files: dict[str, bytes]) -> str:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in sorted(files.items()):
            zipped.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return base64.b64encode(archive.getvalue()).decode()


def _read(folder: Path, package: str, patterns: tuple[str, ...]) -> dict[str, bytes]:
    paths = [path for pattern in patterns for path in folder.glob(pattern)]
    return {f"{package}/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in paths}
