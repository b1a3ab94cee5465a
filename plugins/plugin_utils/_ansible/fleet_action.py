"""The base of tasks that do one job across all their hosts and give each host its own result."""

from __future__ import annotations

import json
from abc import abstractmethod
from functools import partial
from typing import ClassVar, Generic, TypeVar, cast

from ansible.plugins.action import ActionBase

from ...module_utils._common.findings import FleetError, failure, warnings_of
from ...module_utils._common.foreign import AnsibleData
from .._common.fingerprint import fingerprint
from .._common.fleet import controller_fault, require_known_hosts
from .nested_play import INTERPRETER_FACT
from .options import validated
from .play_fleet import PlayFleet
from .rounds import Results, Round, as_one_result
from .running_task import RunningTask

Options = TypeVar("Options")


class FleetAction(ActionBase, Generic[Options]):
    """`Options` is the type of the options that MODULE documents."""

    MODULE: ClassVar[str]
    _requires_connection = False

    @abstractmethod
    def run_once(self, options: Options, fleet: PlayFleet) -> Results:
        """Does the job, and returns a result for each host that took part.

        It is called once a round: once for each `serial` batch, and for each try under `until`.
        """

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        """Options that the inventory supplies when the task does not."""
        return {}

    def run(self, tmp: str | None = None, task_vars: AnsibleData | None = None) -> AnsibleData:
        super().run(tmp, task_vars)
        fleet = PlayFleet(RunningTask(self, task_vars), task_vars or {})
        try:
            self._refuse_unordered_use(fleet.task)
            result = self._own_result(fleet)
        except FleetError as error:
            result = dict(failure([error.finding]))
        for warning in warnings_of(result):
            self._display.warning(warning)
        return result

    def _refuse_unordered_use(self, task: RunningTask) -> None:
        if task.loops and not task.runs_once:
            message = f"{self.MODULE} works on all hosts at once, so it cannot loop."
            fix = "Add run_once, or put the task in a file and loop over include_tasks."
            raise FleetError("bad_option", message, fix)
        if task.lockstep is None:
            message = (
                f"{self.MODULE} needs all hosts at the same task, "
                f"which the {task.strategy} strategy prevents."
            )
            raise FleetError("bad_option", message, "Use the linear strategy in this play.")

    def _own_result(self, fleet: PlayFleet) -> AnsibleData:
        given = {**self.defaults(fleet), **self._task.args}
        job = partial(self._results, given, fleet)
        if fleet.task.runs_once:
            result = as_one_result(job(), fleet.me)
            return dict(json.loads(json.dumps(result)))  # plain data, as any other host's is

        options_digest = fingerprint(given)
        this_round = Round(fleet.task.scratch_folder, fleet.me, options_digest)
        share = this_round.share(lambda: self._with_interpreters(job(), fleet), fleet.recipients)
        if share["options_digest"] != options_digest:
            message = (
                f"{self.MODULE} ran with the options of {share['leader']}, and this host's differ."
            )
            fix = "Give all hosts the same options, or use a task for each group."
            raise FleetError("bad_option", message, fix)
        return share["result"]

    def _with_interpreters(self, results: Results, fleet: PlayFleet) -> Results:
        """As any module does, so that later tasks need no round trip to discover them again."""
        if self._task.delegate_to:
            return results
        complete = dict(results)
        for host, interpreter in fleet.task.nested_play.interpreters.items():
            if host in results and "ansible_facts" not in results[host]:
                complete[host] = {**results[host], "ansible_facts": {INTERPRETER_FACT: interpreter}}
        return complete

    def _results(self, given: AnsibleData, fleet: PlayFleet) -> Results:
        """A foreseeable fault fails every host alike."""
        try:
            options = validated(self.MODULE, given)
            require_known_hosts(options.get("hosts") or [], fleet)
            return self.run_once(cast(Options, options), fleet)
        except FleetError as error:
            finding = error.finding
        except OSError as error:
            finding = controller_fault(error).finding
        return dict.fromkeys(fleet.recipients, failure([finding]))
