"""The rclone that the controller hands to nodes that have none."""

from __future__ import annotations

import hashlib
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...module_utils._common import state
from ...module_utils._common.findings import FleetError, Json
from ...module_utils._dataset.download import download
from ...module_utils._dataset.manifest import Checksum, file_hashes
from ...module_utils._dataset.meter import Meter

VERSION = "v1.71.2"
RELEASES = "https://downloads.rclone.org"
# By what a node calls its processor: what rclone calls it, and the SHA-256 of the release's zip.
PINNED = {
    "x86_64": ("amd64", "ab9fa5877cee91c64fdfd61a27028a458cf618b39259e5c371dc2ec34a12e415"),
    "aarch64": ("arm64", "e2e2efc7ed143026352d60216ef0d46d3fa4fe9d647eff1bd929e6fea498e6f1"),
}


def rclone_for(processor: str, options: Json, warn: Callable[[str], None]) -> Path:
    given = Path(options["rclone"]) if options["rclone"] else None
    if given and not given.is_file():
        raise FleetError(
            "rclone_missing", f"There is no file {given} on the controller.", "Correct rclone."
        )
    if given and given.suffix != ".zip":
        if options["rclone_checksum"]:
            _check(given, Checksum.parse(options["rclone_checksum"]))
        return _named_rclone(given)
    try:
        return _pinned(processor, given)
    except FleetError as error:
        if error.finding.code != "origin_failed":
            raise
        if own := shutil.which("rclone"):
            warn(f"rclone {VERSION} cannot be downloaded, so the nodes get the controller's {own}.")
            return Path(own)
        fix = "Download it elsewhere, and set rclone to the zip's path on the controller."
        raise FleetError(
            "rclone_missing", f"The nodes need rclone. {error.finding.message}", fix
        ) from error


def _named_rclone(program: Path) -> Path:
    """A node keeps a program's name, and looks for this one."""
    if program.name == "rclone":
        return program
    link = (
        state.state_home()
        / "rclone"
        / hashlib.sha256(bytes(program.absolute())).hexdigest()[:16]
        / "rclone"
    )
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(program.absolute())
    return link


def _pinned(processor: str, given: Path | None) -> Path:
    if processor not in PINNED:
        raise FleetError(
            "rclone_missing",
            f"No rclone is pinned for {processor}.",
            "Set rclone to a program for it.",
        )
    architecture, sha256 = PINNED[processor]
    name = f"rclone-{VERSION}-linux-{architecture}"
    program = state.state_home() / "rclone" / name / "rclone"
    program.parent.mkdir(parents=True, exist_ok=True)
    with state.locked(program.with_name("lock")):
        if not program.exists():
            archive = given or program.with_name(f"{name}.zip")
            if not given:
                archive.unlink(missing_ok=True)
                download(f"{RELEASES}/{VERSION}/{name}.zip", archive, Meter(), 15, lambda _: None)
            _check(archive, Checksum("sha256", sha256))
            with zipfile.ZipFile(archive) as opened:
                state.write_atomically(program, opened.read(f"{name}/rclone"), mode=0o755)
    return program


def _check(path: Path, checksum: Checksum) -> None:
    checksum.require(file_hashes(path, (checksum.algorithm,))[0], str(path))
