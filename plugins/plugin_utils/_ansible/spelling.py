"""Finds slips in the names of our variables, which could aim a playbook at the wrong cluster."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator

from ...module_utils._common.findings import Finding
from .declarations import JUDGED

_OURS_ALONE = "gpufleet"  # others use the prefix gpu too
_NOT_JUDGED = ("context", "inventory_checked", "kubeconfig", "output_dir", "restart")
_KNOWN_BY_PREFIX = {
    "gpufleet": [*(name.removeprefix("gpufleet_") for name in JUDGED), *_NOT_JUDGED],
    "gpu": ["address", "fabric_ports", "mig_config", "nvidia_smi", "pool", "rack", "role"],
}
_ROLE_PREFIX = "gpu_node_"
_LEAST_LIKENESS = 0.82


def likely_misspelt(names: Iterable[str]) -> Iterator[Finding]:
    """An error only for a name with our own prefix that is close to one that we read."""
    for name in sorted(names):
        prefix, _underscore, rest = name.partition("_")
        known = _KNOWN_BY_PREFIX.get(prefix)
        if known is None or not rest or rest in known or name.startswith(_ROLE_PREFIX):
            continue
        message = f"Nothing reads the variable {name}."
        meant = _nearest(rest, known)
        if meant:
            finding = Finding("variable_unknown", message, f"Did you mean {prefix}_{meant}?")
            yield finding if prefix == _OURS_ALONE else finding.as_warning()
        elif prefix == _OURS_ALONE:
            fix = "If it is your own, give it another prefix."
            yield Finding("variable_unknown", message, fix, "warning")


def _nearest(word: str, known: list[str]) -> str | None:
    without_kube = re.sub("^(kube|k8s)_?", "", word)
    for spelling in (word, without_kube):
        matches = difflib.get_close_matches(spelling, known, 1, _LEAST_LIKENESS)
        if matches:
            return matches[0]
    return None
