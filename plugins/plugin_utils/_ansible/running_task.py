"""What an action plugin can learn of its task and inventory only from ansible-core's insides."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError, AnsibleUndefinedVariable
from ansible.module_utils.parsing.convert_bool import BOOLEANS_FALSE

from ...module_utils._common.foreign import AnsibleData
from .forks import fleet_forks
from .lockstep import current_lockstep
from .nested_play import NestedPlay
from .once import run_folder


class Variables:
    """One host's variables, which are evaluated only when asked for."""

    def __init__(self, templar: Any) -> None:
        self.templar = templar

    @cached_property
    def names(self) -> set[str]:
        return set(self.templar.available_variables)

    def get(self, name: str, default: Any = None) -> Any:
        return self.templar.template(self.templar.available_variables.get(name, default))

    def cluster_options(self) -> AnsibleData:
        """The inventory's choice of cluster."""
        options = {}
        for name in ("kubeconfig", "context"):
            value = self.get(f"gpufleet_{name}")
            if value:
                options[name] = value
        return options

    def get_partly(self, name: str) -> Any:
        """With `...` in the place of whatever refers to something undefined."""
        return self._evaluated_partly(self.templar.available_variables[name])

    def _evaluated_partly(self, value: Any) -> Any:
        try:
            return self.templar.template(value)
        except AnsibleUndefinedVariable:
            if isinstance(value, Mapping):
                return {key: self._evaluated_partly(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(self._evaluated_partly, value))
            return ...


class RunningTask:
    """The task that an action plugin is running, with the inventory behind it."""

    def __init__(self, action: Any, task_vars: AnsibleData | None = None) -> None:
        self.nested_play = NestedPlay(action)
        self.lockstep = current_lockstep()
        self._action = action
        self._task = action._task
        self._play = self._task.get_play()
        self._variable_manager = self._task.get_variable_manager()
        self._inventory = self._variable_manager._inventory
        self._task_vars = task_vars or {}

    @property
    def scratch_folder(self) -> Path:
        """A path that all the task's workers share. Ansible removes it when the playbook ends."""
        assert self.lockstep
        return run_folder() / f"gpufleet-{self.lockstep.number}"

    @property
    def play_folder(self) -> Path:
        """As `scratch_folder`, for all tasks of the play."""
        return run_folder() / f"gpufleet-play-{self._play._uuid}"

    @property
    def strategy(self) -> str:
        return str(self._play.strategy)

    @property
    def loops(self) -> bool:
        return self._task.loop is not None or bool(self._task.loop_with)

    @property
    def runs_once(self) -> bool:
        return bool(self._task.run_once)

    @cached_property
    def within_limit(self) -> set[str]:
        hosts = self._inventory.get_hosts("all", ignore_restrictions=True)
        return {"localhost", *(host.name for host in hosts)}

    def turns_for(self, hosts: int) -> int:
        return math.ceil(hosts / fleet_forks())

    @property
    def overrides_localhost(self) -> bool:
        """Whether variables may make even the implicit localhost another user or machine."""
        variables = self._variable_manager.get_vars(host=self._inventory.get_host("localhost"))
        if variables["ansible_connection"] != "local":
            return True
        # The nested play turns the inventory's become off. A template could be true.
        becomes = self._variable_manager.extra_vars.get("ansible_become", False)
        return str(becomes).lower() not in BOOLEANS_FALSE

    def keyword(self, name: str) -> Any:
        return getattr(self._task, name)

    def variables_of(self, host: str) -> Variables:
        """The variables that this task has on `host`."""
        has_new_facts = host in self.nested_play.interpreters
        if host == self._task_vars.get("inventory_hostname") and not has_new_facts:
            return self._own_variables
        return self._gather_variables(host)

    @cached_property
    def _own_variables(self) -> Variables:
        return self._gather_variables(self._task_vars["inventory_hostname"])

    def _gather_variables(self, host: str) -> Variables:
        variables = self._variable_manager.get_vars(
            play=self._play,
            host=self._inventory.get_host(host),
            task=self._task,
            # Else each call lists the inventory.
            _hosts=self._task_vars.get("ansible_play_batch"),
            _hosts_all=self._task_vars.get("ansible_play_hosts_all"),
        )
        return Variables(self._action._templar.copy_with_new_env(available_variables=variables))

    def applies_to(self, host: str) -> bool:
        """Whether the task's `when` holds for `host`."""
        if not self._task.when:
            return True
        templar = self.variables_of(host).templar
        try:
            return all(map(templar.evaluate_conditional, self._task.when))
        except AnsibleError:
            if self.runs_once:
                raise
            return False  # that host's own worker reports it
