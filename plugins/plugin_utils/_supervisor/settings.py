"""Checks the options of supervised_run, and turns them into what a supervisor needs."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import cast
from urllib.parse import urlsplit

from ...module_utils._common.findings import FleetError
from ...module_utils._common.text import is_one_line, some
from ...module_utils._gpu.health.protocol import HealthOptions
from ...module_utils._supervisor.settings import Settings, SharedOptions
from .._common.bundle import bundle
from .._common.fleet import Fleet
from .._gpu.host_health import health_options
from .code import Code, find_folder
from .options import SupervisedRunOptions

_NEVER_NEGATIVE = (
    "max_restarts",
    "max_stuck_attempts",
    "node_wait",
    "stall_timeout",
    "startup_timeout",
    "stop_timeout",
)
_ENTRY_POINTS = (
    "_supervisor.main",
    "_supervisor.node.server",  # the agent, which link.py starts
    "_supervisor.observer.sitecustomize",  # what Python itself starts in each rank
    "_supervisor.observer.gpufleet_observer.rank",
    "_supervisor.standby.sitecustomize",
    "_supervisor.standby.gpufleet_standby.rank",
    "_supervisor.standby.gpufleet_standby.torchrun",
)


@cache
def supervisor_bundle() -> str:
    """A repair asks about moves in each wave, and zipping is most of what that costs."""
    return bundle(*_ENTRY_POINTS, trainkit=True)


def settings_of(options: SupervisedRunOptions, fleet: Fleet, code: Code | None = None) -> Settings:
    """Every spare counts as usable, and no host is held yet."""
    hosts = options["hosts"] or []
    spares = [host for host in _declared_spares(options, fleet) if host not in hosts]
    checkpoint_dir = options["checkpoint_dir"]
    if checkpoint_dir:
        checkpoint_dir = posixpath.normpath(checkpoint_dir)
    settings: Settings = {
        **_shared_part(options),
        "hosts": hosts,
        "spares": spares,
        "usable_spares": list(spares),
        "command": options["command"] or [],
        "env": {name: str(value) for name, value in options["env"].items()},
        "code": code.digest() if code else None,
        "checkpoint_dir": checkpoint_dir,
        "observe": options["observe"],
        "bundle": supervisor_bundle(),
        "routes": {},
        "identities": {},
        "health": {},
        "racks": {},
        "holds": {},
    }
    add_routes(settings, [*hosts, *spares], fleet)
    return settings


def add_routes(settings: Settings, hosts: Iterable[str], fleet: Fleet) -> None:
    """Lets the orchestrator reach these hosts too, as far as the inventory has them."""
    for host in hosts:
        if host in settings["routes"] or fleet.unknown([host]):
            continue
        rack = fleet.host_variables(host, "gpu_rack")["gpu_rack"]
        settings["routes"][host] = fleet.route_to(host)
        settings["identities"][host] = fleet.identity(host)
        health = fleet.validated("gpu_health_info", health_options(fleet, host))
        settings["health"][host] = cast(HealthOptions, health)
        settings["racks"][host] = None if rack is None else str(rack)


def code_of(options: SupervisedRunOptions, fleet: Fleet) -> Code | None:
    """The folder to ship, if the run has one. Raises FleetError if it lacks the run's script."""
    if not options["code"]:
        return None
    folder = find_folder(options["code"], _places_for_code(fleet))
    chdir = options["chdir"] or ""
    output = None
    if options["checkpoint_dir"]:
        output = posixpath.join(chdir, options["checkpoint_dir"])
    code = Code(folder, output=output)

    command = options["command"]
    if command and not command[0].startswith("-"):
        script = posixpath.join(chdir, command[0])
        if script.endswith(".py") and not posixpath.isabs(script):
            code.require_script(script)
    return code


def require_launchable(options: SupervisedRunOptions) -> None:
    problem = problem_with(options)
    if problem:
        fix = "See `ansible-doc gpufleet.ops.supervised_run`."
        raise FleetError("bad_option", f"The run {options['name']} {problem}.", fix)


def problem_with(options: SupervisedRunOptions) -> str | None:
    """The first reason not to launch, as words to follow the run's name. It holds no secret."""
    checks = (_job_problem, _limit_problem, _secret_problem, _folder_problem, _pattern_problem)
    for check in checks:
        problem = check(options)
        if problem:
            return problem
    return None


def _job_problem(options: SupervisedRunOptions) -> str | None:
    hosts = options["hosts"]
    if not hosts or not options["command"]:
        return "needs hosts and a command"
    if is_one_line(options["command"]):
        return (
            "has its command as one string, "
            "and needs a list of words (with -a, commas between them)"
        )
    if len(set(hosts)) < len(hosts):
        return "names a host twice"
    ranks = options["nproc_per_node"]
    if not re.fullmatch(r"[1-9]\d*|gpu|cpu|auto", ranks):
        return f"has nproc_per_node {ranks!r}, which is neither a number above 0 nor gpu"
    return None


def _limit_problem(options: SupervisedRunOptions) -> str | None:
    for name in _NEVER_NEGATIVE:
        limit = options.get(name)
        if isinstance(limit, int) and limit < 0:
            return f"has a negative {name}"
    if options["node_timeout"] < 1:
        return "has a node_timeout below 1"
    return None


def _secret_problem(options: SupervisedRunOptions) -> str | None:
    for name in options["env"]:
        if not name or "=" in name:
            without_value = name.partition("=")[0]
            return f"has the variable {without_value!r} in env, whose name is empty or holds '='"
    webhook = options["webhook"]
    if webhook and urlsplit(webhook).scheme not in ("http", "https"):
        return "has a webhook that is no http or https URL"
    return None


def _folder_problem(options: SupervisedRunOptions) -> str | None:
    if options["code"] is not None and not options["code"].strip():
        return "has an empty code"
    metrics_dir = options["metrics_dir"]
    if metrics_dir is not None and not posixpath.isabs(metrics_dir):
        return f"has the metrics_dir {metrics_dir!r}, and needs an absolute path"
    folder = options["checkpoint_dir"]
    if folder is None:
        return None
    if not folder.strip():
        return "has an empty checkpoint_dir"
    if "://" in folder:
        return "has a URL as its checkpoint_dir, which must be a folder on the hosts"
    if posixpath.normpath(folder) in (".", "/", "~"):
        return f"has the checkpoint_dir {folder}, and needs a folder that holds only its output"
    return None


def _pattern_problem(options: SupervisedRunOptions) -> str | None:
    for name in ("nan_pattern", "progress_pattern"):
        try:
            re.compile(options[name] or "")
        except re.error as error:
            return f"has a {name} that is no regular expression ({error})"
    return None


def _shared_part(options: Mapping[str, object]) -> SharedOptions:
    return cast(SharedOptions, {name: options[name] for name in SharedOptions.__annotations__})


def _declared_spares(options: SupervisedRunOptions, fleet: Fleet) -> list[str]:
    spares = options["spares"]
    if spares is None:
        spares = fleet.group("gpu_spares")
    unknown = fleet.unknown(spares)
    if unknown:
        message = f"The inventory has no host {some(unknown)}."
        raise FleetError("bad_option", message, "Correct the run's spares.")
    return list(dict.fromkeys(spares))


def _places_for_code(fleet: Fleet) -> list[str]:
    """Where a relative path may start: the current folder, each inventory's, and the playbook's."""
    variables = fleet.host_variables(fleet.me, "playbook_dir", "ansible_inventory_sources")
    places = [os.getcwd()]
    for inventory in variables["ansible_inventory_sources"] or []:
        if os.path.isdir(inventory):
            places.append(inventory)
        elif os.path.exists(inventory):
            places.append(os.path.dirname(inventory))
    places.append(variables["playbook_dir"] or ".")
    return places
