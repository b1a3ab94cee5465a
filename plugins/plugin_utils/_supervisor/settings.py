"""Checks the options of supervised_run, and turns them into what a supervisor needs."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from ...module_utils._common.findings import FleetError, Json
from ...module_utils._common.text import is_one_line, some
from .._common.bundle import bundle
from .._common.fleet import Fleet
from .._gpu.host_health import health_options
from .code import Code, find_folder

_FOR_THE_CONTROLLER = (
    "state",
    "restart",
    "restart_if_changed",
    "wait",
    "ignore_nccl_check",
    "placeholder",
    "kubeconfig",
    "context",
)
_COUNTS = (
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
)


def settings_of(options: Json, fleet: Fleet, code: Code | None = None) -> Json:
    named = fleet.group("gpu_spares") if options["spares"] is None else options["spares"]
    if unknown := fleet.unknown(named):
        raise FleetError(
            "bad_option", f"The inventory has no host {some(unknown)}.", "Correct the run's spares."
        )
    hosts = options["hosts"] or []
    spares = [host for host in dict.fromkeys(named) if host not in hosts]
    settings = {name: value for name, value in options.items() if name not in _FOR_THE_CONTROLLER}
    settings.update(
        spares=spares,
        env={name: str(value) for name, value in options["env"].items()},
        code=code.digest() if code else None,
        checkpoint_dir=options["checkpoint_dir"] and posixpath.normpath(options["checkpoint_dir"]),
        bundle=bundle(*_ENTRY_POINTS, trainkit=True),
        routes={},
        health={},
        racks={},
    )
    add_routes(settings, [*hosts, *spares], fleet)
    return settings


def add_routes(settings: Json, hosts: Iterable[str], fleet: Fleet) -> None:
    """Lets the orchestrator reach these hosts too, as far as the inventory has them."""
    for host in hosts:
        if host not in settings["routes"] and not fleet.unknown([host]):
            rack = fleet.host_variables(host, "gpu_rack")["gpu_rack"]
            settings["routes"][host] = fleet.route_to(host)
            settings["health"][host] = fleet.validated(
                "gpu_health_info", health_options(fleet, host)
            )
            settings["racks"][host] = None if rack is None else str(rack)


def code_of(options: Json, fleet: Fleet) -> Code | None:
    if not options["code"]:
        return None
    places = fleet.host_variables(fleet.me, "playbook_dir", "ansible_inventory_sources")
    inventories = [
        path for path in places["ansible_inventory_sources"] or [] if os.path.exists(path)
    ]
    bases = [
        os.getcwd(),
        *(path if os.path.isdir(path) else os.path.dirname(path) for path in inventories),
    ]
    folder = find_folder(options["code"], [*bases, places["playbook_dir"] or "."])

    chdir = options["chdir"] or ""
    code = Code(
        folder,
        output=options["checkpoint_dir"] and posixpath.join(chdir, options["checkpoint_dir"]),
    )
    script = posixpath.join(chdir, options["command"][0])
    if (
        script.endswith(".py")
        and not posixpath.isabs(script)
        and not options["command"][0].startswith("-")
    ):
        code.require_script(script)
    return code


def require_launchable(options: Json) -> None:
    if problem := problem_with(options):
        fix = "See `ansible-doc gpufleet.ops.supervised_run`."
        raise FleetError("bad_option", f"The run {options['name']} {problem}.", fix)


def problem_with(options: Json) -> str | None:
    hosts = options["hosts"]
    if not hosts or not options["command"]:
        return "needs hosts and a command"
    if is_one_line(options["command"]):
        return "has its command as one string, and needs a list of words (with -a, commas between them)"
    if len(set(hosts)) < len(hosts):
        return "names a host twice"
    if not re.fullmatch(r"[1-9]\d*|gpu|cpu|auto", options["nproc_per_node"]):
        return f"has nproc_per_node {options['nproc_per_node']!r}, which is neither a number above 0 nor gpu"
    if negative := [name for name in _COUNTS if (options[name] or 0) < 0]:
        return f"has a negative {negative[0]}"
    if options["node_timeout"] < 1:
        return "has a node_timeout below 1"
    if bad := [name for name in options["env"] if not name or "=" in name]:
        return f"has the variable {bad[0].partition('=')[0]!r} in env, whose name is empty or holds '='"
    if options["webhook"] and urlsplit(options["webhook"]).scheme not in ("http", "https"):
        return "has a webhook that is no http or https URL"
    for name in ("code", "checkpoint_dir"):
        if options[name] is not None and not options[name].strip():
            return f"has an empty {name}"
    if "://" in (options["checkpoint_dir"] or ""):
        return "has a URL as its checkpoint_dir, which must be a folder on the hosts"
    if options["checkpoint_dir"] and posixpath.normpath(options["checkpoint_dir"]) in (
        ".",
        "/",
        "~",
    ):
        return f"has the checkpoint_dir {options['checkpoint_dir']}, and needs a folder that holds only its output"
    for name in ("nan_pattern", "progress_pattern"):
        try:
            re.compile(options[name] or "")
        except re.error as error:
            return f"has a {name} that is no regular expression ({error})"
    return None
