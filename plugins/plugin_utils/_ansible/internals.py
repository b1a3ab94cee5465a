"""Everything that leans on private parts of ansible-core, kept in one file so that an upgrade has one place to mend."""

from __future__ import annotations

import copy
import json
import signal
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ansible import context
from ansible.errors import AnsibleUndefinedVariable
from ansible.executor.task_queue_manager import TaskQueueManager
from ansible.playbook.play import Play
from ansible.plugins.callback import CallbackBase
from ansible.template import trust_as_template
from ansible.utils.context_objects import CLIArgs

from ...module_utils._common.foreign import AnsibleData

_CONNECTION_KEYWORDS = ("connection", "remote_user", "port", "environment")
_BECOME_KEYWORDS = ("become", "become_user", "become_method", "become_flags", "become_exe")
_ARGUMENTS = "gpufleet_nested_arguments"


class Variables:
    def __init__(self, templar: Any) -> None:
        self.templar = templar

    @cached_property
    def names(self) -> set[str]:
        return set(self.templar.available_variables)

    def get(self, name: str, default: Any = None) -> Any:
        return self.templar.template(self.templar.available_variables.get(name, default))

    def get_partly(self, name: str) -> Any:
        """With `...` in the place of whatever refers to something undefined."""

        def resolved(value: Any) -> Any:
            try:
                return self.templar.template(value)
            except AnsibleUndefinedVariable:
                if isinstance(value, Mapping):
                    return {key: resolved(each) for key, each in value.items()}
                return list(map(resolved, value)) if isinstance(value, list) else ...

        return resolved(self.templar.available_variables[name])


class RunningTask:
    """The task that an action plugin is running, with the inventory behind it. It lives in a forked worker."""

    def __init__(self, action: Any) -> None:
        self._action = action
        self._task = action._task
        self._play = self._task.get_play()
        self._variables = self._task.get_variable_manager()
        self._inventory = self._variables._inventory

    @property
    def id(self) -> str:
        return str(self._task._uuid)

    @property
    def strategy(self) -> str:
        return str(self._play.strategy)

    @cached_property
    def within_limit(self) -> set[str]:
        return {
            "localhost",
            *(host.name for host in self._inventory.get_hosts("all", ignore_restrictions=True)),
        }

    def turns_for(self, hosts: int) -> int:
        """How many turns the forks need to reach so many hosts."""
        return -(-hosts // int(context.CLIARGS.get("forks") or 5))

    def keyword(self, name: str) -> Any:
        return getattr(self._task, name)

    def variables_of(self, host: str) -> Variables:
        """The variables that this task has on `host`."""
        variables = self._variables.get_vars(
            play=self._play, host=self._inventory.get_host(host), task=self._task
        )
        return Variables(self._action._templar.copy_with_new_env(available_variables=variables))

    def applies_to(self, host: str) -> bool:
        """Whether the task's `when` holds for `host`."""
        if not self._task.when:
            return True
        templar = self.variables_of(host).templar
        return all(templar.evaluate_conditional(condition) for condition in self._task.when)

    def run_module(
        self,
        module: str,
        arguments: Mapping[str, Mapping[str, object]],
        *,
        forks: int | None = None,
        timeout: int = 0,
        as_task: bool = True,
    ) -> dict[str, AnsibleData]:
        """Run a module on several hosts, each with its own arguments, in a nested play that ignores --limit.

        With `as_task` the hosts are reached as this task would reach them; without, as their SSH user.
        """
        if not arguments:
            return {}
        inventory = copy.copy(self._inventory)
        inventory.subset(None)
        inventory.remove_restriction()
        selection = {"tags": ("all",), "skip_tags": (), "start_at_task": None, "step": False}
        context.CLIARGS = CLIArgs({**context.CLIARGS, **selection})
        play_context = self._action._play_context
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        manager = TaskQueueManager(
            inventory=inventory,
            variable_manager=self._variables,
            loader=self._action._loader,
            passwords={"conn_pass": play_context.password, "become_pass": play_context.become_pass},
            forks=forks or context.CLIARGS.get("forks"),
        )
        collector = _Collector()
        collector._init_callback_methods()
        manager._callback_plugins.append(collector)
        try:
            manager.run(self._nested_play(module, arguments, timeout, as_task))
        finally:
            manager.cleanup()
            for number, handler in handlers.items():
                signal.signal(number, handler)
        lost = {"failed": True, "msg": f"{module} gave no result."}
        return {host: collector.results.get(host, lost) for host in arguments}

    def _nested_play(
        self,
        module: str,
        arguments: Mapping[str, Mapping[str, object]],
        timeout: int,
        as_task: bool,
    ) -> Play:
        names = {name for each in arguments.values() for name in each}
        lookup = "{{{{ {}[inventory_hostname][{!r}] | default(omit) }}}}"
        task = {
            module: {name: trust_as_template(lookup.format(_ARGUMENTS, name)) for name in names},
            "check_mode": bool(self._task.check_mode),
            "timeout": timeout,
            "diff": bool(self._task.diff),
            "no_log": bool(self._task.no_log),
        }
        # The trip through JSON leaves plain text, which Ansible will not evaluate.
        play: AnsibleData = {
            "hosts": list(arguments),
            "gather_facts": False,
            "strategy": "linear",
            "tasks": [task],
        }
        play["vars"] = {_ARGUMENTS: json.loads(json.dumps(arguments))}
        if as_task:
            play["vars"] = {**self._play.get_vars(), **self._task.get_vars(), **play["vars"]}
            play["vars_files"] = self._play.get_vars_files()
            keywords = {
                name: getattr(self._task, name)
                for name in (*_CONNECTION_KEYWORDS, *_BECOME_KEYWORDS)
            }
            task.update({name: value for name, value in keywords.items() if value is not None})
        else:
            play["vars"]["ansible_become"] = False
        loaded: Play = Play.load(
            play, variable_manager=self._variables, loader=self._action._loader
        )
        return loaded


class _Collector(CallbackBase):
    CALLBACK_VERSION = 2.0

    def __init__(self) -> None:
        super().__init__()
        self.results: dict[str, AnsibleData] = {}

    def v2_runner_on_ok(self, result: Any) -> None:
        noise = ("exception", "warnings", "deprecations", "invocation")
        self.results[result.host.name] = {
            key: value
            for key, value in result.result.items()
            if key not in noise and not key.startswith("_")
        }

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self.v2_runner_on_ok(result)
        self.results[result.host.name]["failed"] = True

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_ok(result)
        self.results[result.host.name]["unreachable"] = True
