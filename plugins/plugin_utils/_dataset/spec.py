"""Checks the options of a dataset_stage task, and turns them into the Spec that every node gets."""

from __future__ import annotations

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from ...module_utils._common.findings import FleetError
from ...module_utils._dataset.checksums import Checksum
from ...module_utils._dataset.download import shown
from ...module_utils._dataset.spec import Kind, S3Options, Spec
from .options import DatasetStageOptions


class Preset(NamedTuple):
    src: str
    checksum: str


PRESETS = {
    "cifar10": Preset(
        src="https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        checksum="md5:c58f30108f718f92721af3b95e74349a",
    )
}

_DEFAULT_S3 = S3Options(
    endpoint=None, region=None, access_key=None, secret_key=None, ca_cert=None, etag_is_md5=True
)

# YAML reads these as decimal numbers, which happen to be modes too, but none that anyone wants.
_MODES_WITHOUT_THEIR_ZERO = (400, 440, 444, 500)


def spec_of(options: DatasetStageOptions) -> Spec:
    """Raises FleetError for options that make no sense. It asks no host and reads no file."""
    urls = _addresses(options)
    src = _src(options)
    kind = _kind(src, from_controller=options["from_controller"])
    checksum = _checksum(options)
    if kind == "http" and not checksum:
        message = f"The archive {shown(src)} has no checksum."
        raise FleetError("bad_option", message, "Set checksum to sha256:HEX.")
    s3 = options["s3"] or _DEFAULT_S3
    if bool(s3["access_key"]) != bool(s3["secret_key"]):
        message = "s3 has one key without the other."
        raise FleetError("bad_option", message, "Give both, or neither.")
    return Spec(
        dest=checked_dest(options["dest"]),
        kind=kind,
        src=src,
        urls=urls,
        s3=s3,
        checksum=checksum,
        upload_source=None,
        strip_top_folder=options["strip_top_folder"],
        verify=options["verify"],
        owner=options["owner"],
        group=options["group"],
        mode=_mode(options["mode"]),
        keep_versions=options["keep_versions"],
        require_mount=options["require_mount"],
        min_free_percent=options["min_free_percent"],
        max_rate_gbit=options["max_rate_gbit"],
        stall_timeout=options["stall_timeout"],
    )


def checked_dest(dest: str) -> str:
    """`dest` in its normal form. Raises FleetError unless it is absolute, and not the root."""
    normal = os.path.normpath(dest)
    if not os.path.isabs(dest) or not os.path.basename(normal):
        fix = "Give the absolute path of a folder below /."
        raise FleetError("bad_option", f"dest is {dest!r}.", fix)
    return normal


def _src(options: DatasetStageOptions) -> str:
    if options["src"]:
        return options["src"]
    if options["preset"]:
        return PRESETS[options["preset"]].src
    message = f"The dataset for {options['dest']} has no source."
    raise FleetError("bad_option", message, "Set src or preset.")


def _addresses(options: DatasetStageOptions) -> list[str]:
    """The user's own come before that of a preset."""
    if options["src"]:
        return [options["src"], *options["mirrors"]]
    return [*options["mirrors"], _src(options)]


def _checksum(options: DatasetStageOptions) -> str | None:
    if options["checksum"]:
        return str(Checksum.parse(options["checksum"]))
    if options["preset"]:
        return PRESETS[options["preset"]].checksum
    return None


def _kind(src: str, *, from_controller: bool) -> Kind:
    address = urlsplit(src)
    if from_controller:
        return "controller"
    if address.scheme == "s3" and address.netloc:
        return "s3"
    if address.scheme in ("http", "https"):
        return "http"
    if os.path.isabs(src):
        return "path"
    raise FleetError(
        "bad_option",
        f"src is {shown(src)!r}.",
        "Give s3://BUCKET/PREFIX, an http(s) address, an absolute path on the nodes, "
        "or set from_controller.",
    )


def _mode(given: object) -> int:
    mode = None
    if isinstance(given, int):  # YAML reads an unquoted 0644 as 420, which is the right number
        mode = given
    elif re.fullmatch("0?[0-7]{3}", str(given)):
        mode = int(str(given), 8)
    if mode is None or not 0o400 <= mode <= 0o777 or given in _MODES_WITHOUT_THEIR_ZERO:
        fix = 'Give octal digits in quotes, as "0644", that let the owner read.'
        raise FleetError("bad_option", f"mode is {given!r}.", fix)
    return mode
