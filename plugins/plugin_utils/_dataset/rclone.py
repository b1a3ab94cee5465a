"""The rclone that the controller hands to nodes that have none."""

from __future__ import annotations

import hashlib
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...module_utils._common import state
from ...module_utils._common.findings import FleetError
from ...module_utils._dataset.checksums import Checksum
from ...module_utils._dataset.download import download
from ...module_utils._dataset.meter import Meter
from .options import DatasetStageOptions

VERSION = "v1.71.2"
RELEASES = "https://downloads.rclone.org"
# By what a node calls its processor: what rclone calls it, and the SHA-256 of the release's zip.
PINNED = {
    "x86_64": ("amd64", "ab9fa5877cee91c64fdfd61a27028a458cf618b39259e5c371dc2ec34a12e415"),
    "aarch64": ("arm64", "e2e2efc7ed143026352d60216ef0d46d3fa4fe9d647eff1bd929e6fea498e6f1"),
}

_DOWNLOAD_TIMEOUT = 15  # seconds of silence


def rclone_for(processor: str, options: DatasetStageOptions, warn: Callable[[str], None]) -> Path:
    """A program on the controller, for nodes with this processor.

    It is the user's, or else the pinned release, or else the controller's own.
    """
    if not options["rclone"]:
        return _downloaded_or_own(processor, warn)
    given = Path(options["rclone"])
    if not given.is_file():
        message = f"There is no file {given} on the controller."
        raise FleetError("rclone_missing", message, "Correct rclone.")
    if given.suffix == ".zip":
        return _pinned_release(processor, given)
    if options["rclone_checksum"]:
        Checksum.parse(options["rclone_checksum"]).require_of_file(given, str(given))
    return _named_rclone(given)


def _downloaded_or_own(processor: str, warn: Callable[[str], None]) -> Path:
    try:
        return _pinned_release(processor, None)
    except FleetError as error:
        if error.finding.code != "origin_failed":
            raise
        own = shutil.which("rclone")
        if not own:
            message = f"The nodes need rclone. {error.finding.message}"
            fix = "Download it elsewhere, and set rclone to the zip's path on the controller."
            raise FleetError("rclone_missing", message, fix) from error
        warn(f"rclone {VERSION} cannot be downloaded, so the nodes get the controller's {own}.")
        return Path(own)


def _named_rclone(program: Path) -> Path:
    """The program under the name `rclone`, as the copy on a node keeps its name."""
    if program.name == "rclone":
        return program
    target = program.absolute()
    folder = state.state_home() / "rclone" / hashlib.sha256(bytes(target)).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    link = folder / "rclone"
    with suppress(FileExistsError):
        link.symlink_to(target)
    return link


def _pinned_release(processor: str, archive: Path | None) -> Path:
    """Takes the program out of the release's zip, once. Without `archive`, that is downloaded."""
    if processor not in PINNED:
        message = f"No rclone is pinned for {processor}."
        raise FleetError("rclone_missing", message, "Set rclone to a program for it.")
    architecture, sha256 = PINNED[processor]
    name = f"rclone-{VERSION}-linux-{architecture}"
    folder = state.state_home() / "rclone" / name
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "rclone"
    with state.locked(folder / "lock"):
        if program.exists():
            return program
        if archive is None:
            archive = folder / f"{name}.zip"
            archive.unlink(missing_ok=True)
            url = f"{RELEASES}/{VERSION}/{name}.zip"
            download(url, archive, Meter(), _DOWNLOAD_TIMEOUT, require_room=lambda _sizes: None)
        Checksum("sha256", sha256).require_of_file(archive, str(archive))
        with zipfile.ZipFile(archive) as opened:
            state.write_atomically(program, opened.read(f"{name}/rclone"), mode=0o755)
    return program
