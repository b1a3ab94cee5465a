"""Whether a job in the cluster is the one that the options describe.

A job stores a hash of each option. Its manifest would not do, as that also follows the cluster and
the release. Jobs outlive upgrades, so how a hash is made must never change.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from typing import cast

from ..._common.foreign import KubeObject
from ..._common.shapes import checked
from ..metadata import annotations_of
from ..options import JOB_CONTROL_OPTIONS, JobOptions, Upload

ANNOTATION = "gpufleet.ops/options"  # its value is Fingerprints, as JSON

Fingerprints = dict[str, str]  # by the option's name

_HASH_LENGTH = 8


def fingerprints(options: JobOptions) -> Fingerprints:
    hashes = {}
    for name, value in options.items():
        if name in JOB_CONTROL_OPTIONS:
            continue
        if name == "upload" and value:
            value = _without_credentials(cast(Upload, value))
        text = json.dumps(value, sort_keys=True)
        hashes[name] = hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]
    return hashes


def differences(
    live: KubeObject, options: JobOptions, manifest: Callable[[], KubeObject]
) -> list[str]:
    """The options in which the job differs. One that only the job or this release has does not.

    A job without readable fingerprints is compared with the `manifest`, and may differ in "spec".
    """
    stored = _stored_fingerprints(live)
    if stored is None:
        if _contains(live.get("spec"), manifest()["spec"]):
            return []
        return ["spec"]
    current = fingerprints(options)
    return [name for name in stored if name in current and current[name] != stored[name]]


def _without_credentials(upload: Upload) -> dict[str, str | None]:
    """New keys make no new job, and no hash of them is ever stored."""
    return {
        "destination": upload["destination"],
        "secret": upload["secret"],
        "image": upload["image"],
    }


def _stored_fingerprints(live: KubeObject) -> Fingerprints | None:
    try:
        return checked(json.loads(annotations_of(live)[ANNOTATION]), Fingerprints)
    except (KeyError, ValueError):
        return None


def _contains(whole: object, part: object) -> bool:
    """Whether `whole` is `part`, but for the keys that the server has added."""
    if isinstance(part, dict):
        if not isinstance(whole, dict):
            return False
        return all(_contains(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list):
        if not isinstance(whole, list) or len(whole) != len(part):
            return False
        return all(map(_contains, whole, part))
    return whole == part
