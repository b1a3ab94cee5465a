"""Runs a module on other hosts from within a task, in a play of its own."""

from __future__ import annotations

import copy
import gc
import json
import multiprocessing.connection
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ansible import constants, context
from ansible.executor.task_queue_manager import TaskQueueManager
from ansible.playbook.play import Play
from ansible.plugins.callback import CallbackBase
from ansible.plugins.loader import action_loader, become_loader, connection_loader, shell_loader
from ansible.template import trust_as_template
from ansible.utils.context_objects import CLIArgs

from ...module_utils._common.foreign import AnsibleData
from . import served
from .call_action import KEEP_BYTECODE
from .forks import fleet_forks

INTERPRETER_FACT = "discovered_interpreter_python"

_CONNECTION_KEYWORDS = ("connection", "remote_user", "port", "environment")
_BECOME_KEYWORDS = ("become", "become_user", "become_method", "become_flags", "become_exe")
LOGIN_KEYWORDS = (*_CONNECTION_KEYWORDS, *_BECOME_KEYWORDS)

_ARGUMENTS = "gpufleet_nested_arguments"
_ANSIBLES_OWN_RESULTS = ("exception", "warnings", "deprecations", "invocation")
_POLL_SECONDS = 0.01  # at Ansible's 0.001, waiting for a result costs 6% of a core
# The user's --tags, --start-at-task and --step are meant for the outer play.
_EVERY_TASK = {"tags": ("all",), "skip_tags": (), "start_at_task": None, "step": False}


class NestedPlay:
    """`action` is the running action plugin. It lives in a forked worker, so nothing leaks out."""

    def __init__(self, action: Any) -> None:
        self._action = action
        self._task = action._task
        self._variable_manager = self._task.get_variable_manager()
        self.keeps_bytecode = True  # on the hosts
        self.interpreters: dict[str, str] = {}  # those that Ansible has discovered, by host

    def run(
        self,
        module: str,
        arguments: Mapping[str, Mapping[str, object]],
        *,
        forks: int | None,
        timeout: int,
        as_task: bool,
    ) -> dict[str, AnsibleData]:
        """As Fleet.run_module."""
        if not arguments:
            return {}
        _prepare_for_forks(module, self._action._templar)
        task = {
            module: _looked_up(arguments),
            "check_mode": bool(self._task.check_mode),
            "timeout": timeout,
            "diff": bool(self._task.diff),
            "no_log": bool(self._task.no_log),
        }
        for host, own in arguments.items():
            # The trip through JSON leaves plain text, which Ansible will not evaluate.
            variables = {_ARGUMENTS: json.loads(json.dumps(own))}
            self._variable_manager.set_nonpersistent_facts(host, variables)
        results = self._results_of(self._play(task, list(arguments), as_task), forks)
        for host, result in results.items():
            if INTERPRETER_FACT in result.get("ansible_facts", {}):
                self.interpreters[host] = result["ansible_facts"][INTERPRETER_FACT]
        lost = {"failed": True, "msg": f"{module} gave no result."}
        return {host: results.get(host, lost) for host in arguments}

    def drop_connections(self, hosts: list[str]) -> None:
        """As Fleet.drop_connections."""
        task = {"ansible.builtin.meta": "reset_connection"}
        self._results_of(self._play(task, hosts, as_task=True), None)

    def _results_of(self, play: Play, forks: int | None) -> dict[str, AnsibleData]:
        forks = forks or fleet_forks()
        collector = _Collector(forks)
        collector._init_callback_methods()
        with _signal_handlers_kept():
            manager = self._queue_manager(forks + 1)  # the collector holds the last one back
            manager._callback_plugins.append(collector)
            try:
                manager.run(play)
            finally:
                manager.cleanup()
        return collector.results

    def _queue_manager(self, forks: int) -> TaskQueueManager:
        whole_inventory = copy.copy(self._variable_manager._inventory)
        whole_inventory.subset(None)
        whole_inventory.remove_restriction()
        play_context = self._action._play_context
        return TaskQueueManager(
            inventory=whole_inventory,
            variable_manager=self._variable_manager,
            loader=self._action._loader,
            passwords={"conn_pass": play_context.password, "become_pass": play_context.become_pass},
            forks=forks,
        )

    def _play(self, task: AnsibleData, hosts: list[str], as_task: bool) -> Play:
        # Before the Play is made, as that reads the tags.
        context.CLIARGS = CLIArgs({**context.CLIARGS, **_EVERY_TASK})
        play: AnsibleData = {
            "hosts": hosts,
            "gather_facts": False,
            "strategy": "linear",
            "tasks": [task],
        }
        if as_task:
            outer_play = self._task.get_play()
            play["vars"] = {**outer_play.get_vars(), **self._task.get_vars()}
            play["vars_files"] = outer_play.get_vars_files()
            task.update(self._ways_to_connect())
        else:
            play["vars"] = {"ansible_become": False}
        play["vars"][KEEP_BYTECODE] = self.keeps_bytecode
        loaded: Play = Play.load(
            play, variable_manager=self._variable_manager, loader=self._action._loader
        )
        return loaded

    def _ways_to_connect(self) -> AnsibleData:
        keywords = {}
        for name in LOGIN_KEYWORDS:
            value = getattr(self._task, name)
            if value is not None:
                keywords[name] = value
        return keywords


def _prepare_for_forks(module: str, templar: Any) -> None:
    """Loads what each worker would. Ansible compiles a collection's files at every import."""
    if served.serves_requests(module):
        action_loader.get("gpufleet.ops._served", class_only=True)
    for connection in ("ssh", "local"):
        connection_loader.get(connection, class_only=True)
    shell_loader.get("sh", class_only=True)
    become_loader.get("sudo", class_only=True)
    templar.template(trust_as_template("{{ 0 }}"))  # the first template builds Jinja's lexer
    gc.freeze()  # as in preload.py

    settings = vars(constants)
    interval = max(settings["DEFAULT_INTERNAL_POLL_INTERVAL"], _POLL_SECONDS)
    settings["DEFAULT_INTERNAL_POLL_INTERVAL"] = interval


def _looked_up(arguments: Mapping[str, Mapping[str, object]]) -> dict[str, str]:
    """The options of one task, by which each host finds its own arguments in a variable."""
    options = {}
    for name in set[str]().union(*arguments.values()):
        expression = f"{_ARGUMENTS}.get({name!r}, omit)"  # a filter would load all of its file
        options[name] = trust_as_template("{{ " + expression + " }}")
    return options


@contextmanager
def _signal_handlers_kept() -> Iterator[None]:
    """A TaskQueueManager installs its own, and does not put the worker's back."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


class _Collector(CallbackBase):
    CALLBACK_VERSION = 2.0

    def __init__(self, forks: int) -> None:
        super().__init__()
        self._forks = forks
        self.results: dict[str, AnsibleData] = {}

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        """Sleeps until a fork is free. Ansible's own wait for that keeps a core busy."""
        while len(workers := multiprocessing.active_children()) >= self._forks:
            multiprocessing.connection.wait([worker.sentinel for worker in workers], timeout=0.1)

    def v2_runner_on_ok(self, result: Any) -> None:
        kept = {}
        for key, value in result.result.items():
            if key not in _ANSIBLES_OWN_RESULTS and not key.startswith("_"):
                kept[key] = value
        self.results[result.host.name] = kept

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self.v2_runner_on_ok(result)
        self.results[result.host.name]["failed"] = True

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_ok(result)
        self.results[result.host.name]["unreachable"] = True
