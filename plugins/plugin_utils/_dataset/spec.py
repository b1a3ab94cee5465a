"""What a dataset_stage task asks for, checked once on the controller and then the same on every node."""

from __future__ import annotations

import os
import re
from urllib.parse import urlsplit

from ...module_utils._common.findings import FleetError, Json
from ...module_utils._dataset.download import shown
from ...module_utils._dataset.manifest import Checksum

PRESETS = {
    "cifar10": {
        "src": "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "checksum": "md5:c58f30108f718f92721af3b95e74349a",
    }
}
_PASSED_ON = (
    *("verify", "strip_top_folder", "owner", "group", "keep_versions"),
    *("require_mount", "min_free_percent", "max_rate_gbit", "stall_timeout"),
)


def spec_of(options: Json) -> Json:
    """`kind` is s3, http, path or controller."""
    preset = PRESETS.get(options["preset"], {})
    src, stated = options["src"] or preset.get("src"), options["checksum"] or preset.get("checksum")
    if not src:
        raise FleetError(
            "bad_option", f"The dataset for {options['dest']} has no source.", "Set src or preset."
        )
    kind, checksum = _kind(src, options["from_controller"]), stated and Checksum.parse(stated)
    if kind == "http" and not checksum:
        raise FleetError(
            "bad_option",
            f"The archive {shown(src)} has no checksum.",
            "Set checksum to sha256:HEX.",
        )
    s3 = options["s3"] or {}
    if bool(s3.get("access_key")) != bool(s3.get("secret_key")):
        raise FleetError(
            "bad_option", "s3 has one key without the other.", "Give both, or neither."
        )
    return {
        **{name: options[name] for name in _PASSED_ON},
        "dest": checked_dest(options["dest"]),
        "kind": kind,
        "src": src,
        "urls": [src, *options["mirrors"]]
        if options["src"] or not preset
        else [*options["mirrors"], src],
        "checksum": str(checksum) if checksum else None,
        "s3": s3,
        "mode": _mode(options["mode"]),
    }


def checked_dest(dest: str) -> str:
    if not os.path.isabs(dest) or not os.path.basename(os.path.normpath(dest)):
        raise FleetError(
            "bad_option", f"dest is {dest!r}.", "Give the absolute path of a folder below /."
        )
    return os.path.normpath(dest)


def _kind(src: str, from_controller: bool) -> str:
    scheme = urlsplit(src).scheme
    if from_controller:
        return "controller"
    if scheme == "s3" and urlsplit(src).netloc:
        return "s3"
    if scheme in ("http", "https"):
        return "http"
    if os.path.isabs(src):
        return "path"
    fix = "Give s3://BUCKET/PREFIX, an http(s) address, an absolute path on the nodes, or set from_controller."
    raise FleetError("bad_option", f"src is {shown(src)!r}.", fix)


def _mode(mode: object) -> int:
    # YAML reads an unquoted 0644 as 420, and 644 as a number that is no mode that anyone wants.
    number = (
        mode
        if isinstance(mode, int)
        else int(str(mode), 8)
        if re.fullmatch("0?[0-7]{3}", str(mode))
        else -1
    )
    if not 0o400 <= number <= 0o777 or mode in (400, 440, 444, 500):
        raise FleetError(
            "bad_option",
            f"mode is {mode!r}.",
            'Give octal digits in quotes, as "0644", that let the owner read.',
        )
    return number
