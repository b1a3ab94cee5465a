"""Where a dataset comes from."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from .._common.findings import FleetError, Json
from .archive import lone_top_folder, unpack
from .download import download, shown
from .manifest import Checksum, Manifest, describe, file_hash
from .rclone import Rclone

PRESETS = {
    "cifar10": {
        "src": "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "checksum": "md5:c58f30108f718f92721af3b95e74349a",
    }
}


class Source(Protocol):
    def made(self, manifest: Manifest) -> bool:
        """Whether fetching now would give this version again."""

    def fetch(self, scratch: Path) -> tuple[Path, Manifest, int]:
        """Returns a verified tree inside `scratch`, its manifest, and the bytes transferred."""


def source_of(options: Json) -> Source:
    preset = PRESETS.get(options["preset"], {})
    src, stated = options["src"] or preset["src"], options["checksum"] or preset.get("checksum")
    checksum = Checksum.parse(stated) if stated else None
    scheme = urlsplit(src).scheme
    if scheme == "s3":
        return Bucket(src, checksum, options["s3"] or {})
    if scheme not in ("http", "https"):
        raise FleetError("bad_option", f"src is {shown(src)!r}.", "Give an s3://, http:// or https:// address.")
    if not checksum:
        raise FleetError("bad_option", f"The archive {shown(src)} has no checksum.", "Set checksum to sha256:HEX.")
    return Archive(src, checksum, options["strip_top_folder"])


class Archive:
    def __init__(self, url: str, checksum: Checksum, strip_top_folder: bool) -> None:
        self._url, self._checksum, self._strip = url, checksum, strip_top_folder
        self._fingerprint = f"archive {checksum}{'' if strip_top_folder else ' unstripped'}"

    def made(self, manifest: Manifest) -> bool:
        return manifest.source == self._fingerprint

    def fetch(self, scratch: Path) -> tuple[Path, Manifest, int]:
        archive, tree = scratch / "archive", scratch / "tree"
        download(self._url, archive)
        self._checksum.require(file_hash(archive, self._checksum.algorithm), shown(self._url))
        unpack(archive, tree, shown(self._url))
        tree = lone_top_folder(tree) if self._strip else tree
        return tree, describe(tree, self._fingerprint), archive.stat().st_size


class Bucket:
    def __init__(self, url: str, checksum: Checksum | None, s3: Json) -> None:
        if checksum and checksum.algorithm != "sha256":
            fix = "Use the sha256 digest that a run without checksum reports."
            raise FleetError("bad_option", f"The checksum of {url} is {checksum.algorithm}.", fix)
        self._url, self._checksum = url, checksum
        self._remote = ":s3:" + url[len("s3://") :].rstrip("/")
        settings = {
            "PROVIDER": "Other" if s3.get("endpoint") else "AWS",
            "ENDPOINT": s3.get("endpoint"),
            "REGION": s3.get("region"),
            "ACCESS_KEY_ID": s3.get("access_key"),
            "SECRET_ACCESS_KEY": s3.get("secret_key"),
            "ENV_AUTH": "false" if s3.get("access_key") else "true",
            "NO_HEAD_OBJECT": "true",
        }
        self._settings = {f"RCLONE_S3_{key}": value for key, value in settings.items() if value}

    def made(self, manifest: Manifest) -> bool:
        if self._checksum:
            return manifest.digest == str(self._checksum)
        return manifest.source == self._fingerprint()

    def fetch(self, scratch: Path) -> tuple[Path, Manifest, int]:
        tree, fingerprint = scratch / "tree", self._fingerprint()
        Rclone(self._settings).copy(self._remote + "/", tree)
        if self._fingerprint() != fingerprint:
            raise FleetError("origin_changed", f"{self._url} changed during the copy.", "Run again once it is at rest.")
        manifest = describe(tree, fingerprint)
        if self._checksum:
            self._checksum.require(manifest.digest.partition(":")[2], self._url)
        return tree, manifest, manifest.size

    def _fingerprint(self) -> str:
        files = Rclone(self._settings).files(self._remote + "/")
        if not files:
            raise FleetError("origin_empty", f"{self._url} holds no files.", "Check the bucket's name and the prefix.")
        listing = sorted((file["Path"], file["Size"], file["ModTime"]) for file in files)
        return f"listing sha256:{hashlib.sha256(json.dumps(listing).encode()).hexdigest()}"
