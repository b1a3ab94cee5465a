"""The base of tasks that do one job across all their hosts and give each host its own result.

Ansible starts a worker for each host, at most `forks` at a time, so workers cannot wait for each other. The first to
take the task's lock does the job for everyone and leaves the results; the others only collect theirs.
"""

from __future__ import annotations

import hashlib
import json
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

from ansible import constants
from ansible.plugins.action import ActionBase

from ...module_utils._common.findings import Finding, FleetError, Json, failure, warnings_of
from ...module_utils._common.state import locked
from ...module_utils._common.text import some
from .internals import RunningTask
from .options import validated
from .play_fleet import PlayFleet

Options = TypeVar("Options")


class FleetAction(ActionBase, Generic[Options]):
    MODULE: ClassVar[str]
    _requires_connection = False

    @abstractmethod
    def run_once(self, options: Options, fleet: PlayFleet) -> Mapping[str, Mapping[str, object]]:
        """Do the job, and return a result for each host that took part."""

    def defaults(self, fleet: PlayFleet) -> Json:
        """Options that the inventory supplies when the task does not."""
        return {}

    def run(
        self, tmp: str | None = None, task_vars: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task = RunningTask(self)
        fleet = PlayFleet(task, task_vars or {})
        try:
            self._refuse_unordered_use(task)
            result = self._collect(task, fleet)
        except FleetError as error:
            result = dict(failure([error.finding]))
        for warning in warnings_of(result):
            self._display.warning(warning)
        return result

    def _refuse_unordered_use(self, task: RunningTask) -> None:
        if (self._task.loop is not None or self._task.loop_with) and not self._task.run_once:
            fix = "Add run_once, or put the task in a file and loop over include_tasks."
            raise FleetError(
                "bad_option", f"{self.MODULE} works on all hosts at once, so it cannot loop.", fix
            )
        if task.strategy.endswith(("free", "host_pinned")):
            message = f"{self.MODULE} needs all hosts at the same task, which the {task.strategy} strategy prevents."
            raise FleetError("bad_option", message, "Use the linear strategy in this play.")

    def _collect(self, task: RunningTask, fleet: PlayFleet) -> dict[str, Any]:
        folder = Path(vars(constants)["DEFAULT_LOCAL_TMP"]) / f"gpufleet-{task.id}"
        folder.mkdir(exist_ok=True)
        asked = _digest(json.dumps(self._given(fleet), sort_keys=True, default=str))
        mine = folder / _digest(fleet.me)
        with locked(folder / "lock"):
            if not mine.exists():
                results = self._lead(fleet)
                left_out = {
                    "skipped": True,
                    "changed": False,
                    "msg": "This host is not among the task's hosts.",
                }
                for host in [fleet.me] if self._task.run_once else fleet.recipients:
                    shared = {
                        "asked": asked,
                        "leader": fleet.me,
                        "result": results.get(host, left_out),
                    }
                    (folder / _digest(host)).write_text(json.dumps(shared))
            left = json.loads(mine.read_text())
            mine.unlink()  # so that a retry with `until` does the job again
        if left["asked"] != asked:
            message = (
                f"{self.MODULE} ran with the options of {left['leader']}, and this host's differ."
            )
            raise FleetError(
                "bad_option",
                message,
                "Give all hosts the same options, or use a task for each group.",
            )
        return dict(left["result"])

    def _given(self, fleet: PlayFleet) -> Json:
        return {**self.defaults(fleet), **self._task.args}

    def _lead(self, fleet: PlayFleet) -> dict[str, Json]:
        try:
            options = validated(self.MODULE, self._given(fleet))
            if unknown := fleet.unknown(options.get("hosts") or []):
                message = f"The inventory has no host {some(unknown)}."
                raise FleetError(
                    "bad_option",
                    message,
                    "Name hosts as the inventory does, e.g. groups['gpu_nodes'].",
                )
            return dict(self.run_once(cast(Options, options), fleet))
        except FleetError as error:
            return dict.fromkeys(fleet.recipients, failure([error.finding]))
        except OSError as error:
            finding = Finding(
                "os_error", f"On the controller: {error}.", "Check the path and its permissions."
            )
            return dict.fromkeys(fleet.recipients, failure([finding]))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
