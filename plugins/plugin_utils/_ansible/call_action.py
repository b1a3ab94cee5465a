"""Calls our functions on the task's host, in one round trip.

An ordinary module brings Ansible's own library along, and the host compiles all of it each time.
The module _call brings only our code, and keeps its bytecode. Ansible still sends and starts it,
so connections, become, `environment` and interpreter discovery work as for any module.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ansible.plugins.action import ActionBase

from ...module_utils._common.calls import Call, Calls, encoded
from ...module_utils._common.findings import warnings_of
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.module import Request
from ...modules._call import STARTED
from .._common.bundle import bundle
from .once import once_a_run, shared_file

KEEP_BYTECODE = "gpufleet_keep_bytecode"  # a variable, which a teardown's nested plays turn off

_BEFORE_PYTHON_3_7 = "future feature annotations is not defined"  # so _call cannot say it itself


def as_call(request: Request[Mapping[str, object]]) -> Call:
    return Call(
        module=request.module.partition(".module_utils.")[2],
        function=request.function,
        arguments=dict(request.arguments),
        paths=[],
        report_only=False,
    )


def _bundle_for(calls: Calls) -> str:
    names = sorted({call["module"] for call in [calls["first"], *calls["others"].values()]})
    return once_a_run(f"bundle of {names}", lambda: bundle("_common.calls", *names))


class CallAction(ActionBase):
    def call(self, calls: Calls, task_vars: AnsibleData) -> AnsibleData:
        """The first call's result. Raises AnsibleConnectionFailure if the host is unreachable."""
        code = _bundle_for(calls)
        options = {
            "request": encoded(calls),
            "bundle": code,
            "digest": hashlib.sha256(code.encode()).hexdigest(),
            "keep": task_vars.get(KEEP_BYTECODE, True) and not self._task.check_mode,
        }
        result = self._send(options, task_vars)
        if _BEFORE_PYTHON_3_7 in result.get("module_stderr", "") + result.get("module_stdout", ""):
            message = "The host's Python is 3.6 or older; 3.9 or later is needed."
            return {"failed": True, "msg": message}
        if not calls["first"]["report_only"]:
            for warning in warnings_of(result):
                self._display.warning(warning)
        return result

    def _send(self, options: AnsibleData, task_vars: AnsibleData) -> AnsibleData:
        """On stdin if that works, which saves several round trips."""
        if not self._may_try_pipelining():
            return self._execute(options, task_vars)
        login = [self._connection.get_option(name) for name in ("remote_user", "host", "port")]
        was_refused = shared_file(f"no pipelining for {login}")
        if was_refused.exists():
            return self._execute(options, task_vars)

        with self._pipelining():
            result = self._execute(options, task_vars)
        never_started = STARTED not in result.get("module_stdout", STARTED)
        if never_started:  # as under sudo's requiretty, or if a login script reads stdin
            was_refused.touch()
            return self._execute(options, task_vars)
        return result

    def _execute(self, options: AnsibleData, task_vars: AnsibleData) -> AnsibleData:
        return dict(self._execute_module("gpufleet.ops._call", dict(options), task_vars=task_vars))

    def _may_try_pipelining(self) -> bool:
        """Only where the user has not chosen, and a refusal is quick and harmless."""
        connection = self._connection
        if connection.ansible_name != "ansible.builtin.ssh":
            return False
        if connection.become and connection.become.ansible_name != "ansible.builtin.sudo":
            return False
        _value, origin = connection.get_option_and_origin("pipelining")
        return bool(origin == "default")

    @contextmanager
    def _pipelining(self) -> Iterator[None]:
        options = self._connection._options
        before = {name: options[name] for name in ("pipelining", "ssh_extra_args")}
        options["pipelining"] = True
        if self._connection.is_pipelining_enabled():
            # ~/.ssh/config may force a terminal, at which Python would wait for ever.
            options["ssh_extra_args"] = f"{before['ssh_extra_args'] or ''} -T"
        try:
            yield
        finally:
            options.update(before)
