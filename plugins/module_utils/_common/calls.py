"""Carries out, on a host, the calls that the module _call has brought there."""

from __future__ import annotations

import base64
import importlib
import json
import os
import sys
import threading
import time
from typing import TypedDict

from .foreign import AnsibleData
from .module import REPLIED, outcome

OTHERS = "gpufleet_others"  # in the first call's result: those of the others, by their keys

_ROOT = __name__.removesuffix("._common.calls")


class Call(TypedDict):
    module: str  # below module_utils, as in `_gpu.facts`
    function: str
    arguments: AnsibleData
    paths: list[str]  # the keys of arguments["options"] that hold a path or a list of paths
    report_only: bool  # as in `outcome`


class Calls(TypedDict):
    first: Call
    others: dict[str, Call]  # they run beside the first, which they can neither fail nor hang
    patience: float  # seconds that the others get after the first has ended


def encoded(calls: Calls) -> str:
    return base64.b64encode(json.dumps(calls).encode()).decode()


def main(request: str) -> None:
    """Prints the result of the `encoded` calls."""
    calls: Calls = json.loads(base64.b64decode(request))
    importlib.import_module(f"{_ROOT}.{calls['first']['module']}")  # before any thread does
    others: dict[str, AnsibleData] = {}
    threads = []
    for key, call in calls["others"].items():
        threads.append(threading.Thread(target=_run_beside, args=(call, key, others), daemon=True))
        threads[-1].start()

    result = _result_of(calls["first"])
    deadline = time.monotonic() + calls["patience"]
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    result[OTHERS] = dict(others)
    print(f"\n{json.dumps(result)}", flush=True)
    if any(thread.is_alive() for thread in threads):
        sys.stderr.flush()
        os._exit(0)  # an orderly exit would wait for any pool of threads that it has started


def _run_beside(call: Call, key: str, results: dict[str, AnsibleData]) -> None:
    results[key] = _result_of(call)


def _result_of(call: Call) -> AnsibleData:
    """As with a module, an unforeseen exception is a failure, whose traceback Ansible may show."""
    try:
        result = _outcome_of(call)
        json.dumps(result, ensure_ascii=False).encode()  # what is no UTF-8 would spoil all results
    except Exception as error:
        import traceback  # slow, and seldom needed

        message = _as_utf8(f"{type(error).__name__}: {error}")
        return {"failed": True, "msg": message, "exception": _as_utf8(traceback.format_exc())}
    return result


def _outcome_of(call: Call) -> AnsibleData:
    module = importlib.import_module(f"{_ROOT}.{call['module']}")
    function = getattr(module, call["function"])
    arguments = call["arguments"]
    for name in call["paths"]:
        arguments["options"][name] = _expanded(arguments["options"][name])
    return outcome(
        lambda: {**function(**arguments), REPLIED: True}, report_only=call["report_only"]
    )


def _as_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _expanded(value: object) -> object:
    """As Ansible's `type: path`."""
    if isinstance(value, list):
        return list(map(_expanded, value))
    if isinstance(value, str):
        return os.path.expanduser(os.path.expandvars(value))
    return value
