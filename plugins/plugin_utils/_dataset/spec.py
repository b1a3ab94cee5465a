"""Checks the options of a dataset_stage task, and turns them into the Spec that every node gets."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._dataset.checksums import Checksum
from ...module_utils._dataset.download import shown
from ...module_utils._dataset.nesting import dest_inside_source, source_inside_dest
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
    endpoint=None,
    region=None,
    access_key=None,
    secret_key=None,
    ca_cert=None,
    etag_is_md5=True,
    addressing_style="auto",
    requester_pays=False,
    anonymous=False,
)

_PORTS = 1 << 16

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
    _require_sound_keys(s3)
    _require_sound_numbers(options, kind)
    dest = checked_dest(options["dest"])
    if kind == "path":
        _require_apart(dest, src)
    return Spec(
        dest=dest,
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


def needs_listing(spec: Spec) -> bool:
    """Whether only a host that reads the origin can tell which version is wanted."""
    return spec["kind"] == "path" or (spec["kind"] == "s3" and not spec["checksum"])


def checked_dest(dest: str) -> str:
    """`dest` in its normal form. Raises FleetError unless it is absolute, and not the root."""
    normal = os.path.normpath(dest)
    if not os.path.isabs(dest) or not os.path.basename(normal):
        fix = "Give the absolute path of a folder below /."
        raise FleetError("bad_option", f"dest is {dest!r}.", fix)
    return normal


def nested_dests(dests: Iterable[str]) -> list[Finding]:
    """A finding for each of one host's datasets that lies inside another, going by the text."""
    paths = {PurePosixPath(os.path.normpath(dest)) for dest in dests}
    findings = []
    for inner in sorted(paths):
        for outer in sorted(paths.intersection(inner.parents)):
            message = f"The dataset {inner} lies inside the dataset {outer}."
            findings.append(Finding("dest_nested", message, "Give each a folder of its own."))
    return findings


def _require_apart(dest: str, src: str) -> None:
    """Going by the text. The nodes follow the links, which alone can tell what .. means."""
    source = PurePosixPath(src)
    if ".." in source.parts:
        return
    if source in PurePosixPath(dest).parents:
        raise dest_inside_source(dest, src)
    if PurePosixPath(dest) in source.parents:
        raise source_inside_dest(dest, src)


def _require_sound_keys(s3: S3Options) -> None:
    if bool(s3["access_key"]) != bool(s3["secret_key"]):
        message = "s3 has one key without the other."
        raise FleetError("bad_option", message, "Give both, or neither.")
    if s3["anonymous"] and s3["access_key"]:
        message = "s3 has keys, and is also anonymous."
        raise FleetError("bad_option", message, "Remove the keys, or anonymous.")
    if s3["anonymous"] and s3["requester_pays"]:
        message = "s3 is anonymous, so there is no requester who could pay."
        raise FleetError("bad_option", message, "Give keys in place of anonymous.")


def _require_sound_numbers(options: DatasetStageOptions, kind: Kind) -> None:
    _require_in_range("max_rate_gbit", options["max_rate_gbit"], least=0)
    _require_in_range("keep_versions", options["keep_versions"], least=0)
    _require_in_range("min_free_percent", options["min_free_percent"], least=0, below=100)
    _require_in_range("peer_port", options["peer_port"], least=0, below=_PORTS)
    # To rclone 0 means no limit. A folder or a download would be given up at once.
    shortest_stall = 1 if kind in ("path", "http") else 0
    _require_in_range("stall_timeout", options["stall_timeout"], least=shortest_stall)


def _require_in_range(
    option: str, given: float | None, *, least: int, below: float = math.inf
) -> None:
    if given is None or least <= given < below:
        return
    wanted = f"{least} or more"
    if below < math.inf:
        wanted += f" and below {below}"
    fix = f"Give a number that is {wanted}, or leave it out."
    raise FleetError("bad_option", f"{option} is {given}.", fix)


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
