"""A host's datasets, whose inspections ride on its health check in site.yml.

What one task leaves for a later one waits in a folder of the play, and is handed out once.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ansible.errors import AnsibleError

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.module import Request, request
from ...module_utils._common.state import write_atomically
from ...module_utils._dataset.inspection import EarlyReply, inspect_early
from ...module_utils._dataset.protocol import Inspection
from .._common.fingerprint import fingerprint
from .._dataset.declared import datasets_of, without_origin
from .._dataset.options import DatasetStageOptions
from .._dataset.prior import FRESH
from .._dataset.results import HostResult
from .._dataset.spec import spec_of
from .options import validated
from .rounds import file_name_of
from .running_task import RunningTask


def datasets_on(task: RunningTask, host: str, cluster: AnsibleData) -> list[AnsibleData]:
    """The options of each. `cluster` has those of the task, which come before the inventory's."""
    variables = task.variables_of(host)
    try:
        # Before the role, its defaults may not be in sight.
        name = "datasets_list" if "datasets_list" in variables.names else "gpufleet_datasets"
        entries = variables.get(name)
        shared = variables.get("gpufleet_staging")
        defaults = variables.cluster_options()
    except AnsibleError as error:
        message = f"The datasets of {host} cannot be evaluated: {error.message}"
        raise FleetError("bad_option", message, "Correct the variable.") from error
    return datasets_of(entries, shared, defaults=defaults, overrides=cluster)


def dataset_requests(task: RunningTask, host: str) -> list[Request[EarlyReply]]:
    """What to add to the host's visit. A fault in its datasets is left for the role to report."""
    specs = {}
    with suppress(FleetError):
        for given in datasets_on(task, host, {}):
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
            _leave(_path(task, "inspections", host), reply["inspections"])


def take_inspections(task: RunningTask, host: str) -> dict[str, Inspection]:
    """By the fingerprint of each spec. Empty if the visit left none, or was long ago."""
    path = _path(task, "inspections", host)
    if not path.exists():
        return {}
    age = time.time() - path.stat().st_mtime
    inspections: dict[str, Inspection] = _take(path)
    return inspections if 0 <= age < FRESH else {}


def leave_result(task: RunningTask, host: str, result: HostResult) -> None:
    _leave(_path(task, "result", host), result)


def take_result(task: RunningTask, host: str) -> HostResult | None:
    path = _path(task, "result", host)
    if not path.exists():
        return None
    result: HostResult = _take(path)
    return result


def _path(task: RunningTask, subject: str, host: str) -> Path:
    return task.play_folder / f"dataset-{subject}-{file_name_of(host)}"


def _leave(path: Path, content: object) -> None:
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, json.dumps(content).encode(), durable=False)


def _take(path: Path) -> Any:
    content = json.loads(path.read_bytes())
    path.unlink()
    return content
