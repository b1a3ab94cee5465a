"""Lets the inspections of a host's datasets ride on its health check, in site.yml.

They wait for the role in a folder of the play, and are handed out once.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import cast

from ansible import constants
from ansible.errors import AnsibleError

from ...module_utils._common.findings import FleetError
from ...module_utils._common.module import Request, request
from ...module_utils._common.state import write_atomically
from ...module_utils._dataset.inspection import EarlyReply, inspect_early
from ...module_utils._dataset.protocol import Inspection
from .._dataset.declared import datasets_of, fingerprint, without_origin
from .._dataset.options import DatasetStageOptions
from .._dataset.spec import spec_of
from .options import validated
from .running_task import RunningTask, Variables

FRESH = 300  # seconds


def dataset_requests(task: RunningTask, host: str) -> list[Request[EarlyReply]]:
    """What to add to the host's visit. A fault in its datasets is left for the role to report."""
    specs = {}
    with suppress(AnsibleError, FleetError):
        for given in _declared(task.variables_of(host)):
            options = cast(DatasetStageOptions, validated("dataset_stage", given))
            if options["state"] == "present" and options["verify"] == "quick":
                spec = without_origin(spec_of(options))
                specs[fingerprint(spec)] = spec
    if not specs:
        return []
    return [request(inspect_early, specs=specs)]


def leave_dataset_replies(
    task: RunningTask, host: str, replies: Iterable[Mapping[str, object]]
) -> None:
    """For the role, later in this play. A reply that tells of a failure is passed over."""
    for reply in replies:
        if "inspections" in reply:
            path = _path(task, host)
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, json.dumps(reply["inspections"]).encode(), durable=False)


def take_inspections(task: RunningTask, host: str) -> dict[str, Inspection]:
    """By the fingerprint of each spec. Empty if the visit left none, or was long ago."""
    path = _path(task, host)
    if not path.exists():
        return {}
    age = time.time() - path.stat().st_mtime
    inspections: dict[str, Inspection] = json.loads(path.read_bytes())
    path.unlink()
    return inspections if 0 <= age < FRESH else {}


def _declared(variables: Variables) -> list[dict[str, object]]:
    entries = variables.get("datasets_list")
    if entries is None:  # the role's defaults are not in sight
        entries = variables.get("gpufleet_datasets")
    return datasets_of(entries, variables.get("gpufleet_staging"))


def _path(task: RunningTask, host: str) -> Path:
    folder = Path(vars(constants)["DEFAULT_LOCAL_TMP"]) / f"gpufleet-play-{task._play._uuid}"
    return folder / f"datasets-{hashlib.sha256(host.encode()).hexdigest()}"
