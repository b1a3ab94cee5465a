"""Checks the options of supervised_run, and turns them into what a supervisor needs."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError, Json
from ansible_collections.gpufleet.ops.plugins.module_utils._common.text import is_one_line, some
from ansible_collections.gpufleet.ops.plugins.plugin_utils._bundle import bundle
from ansible_collections.gpufleet.ops.plugins.plugin_utils._fleet import Fleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._options import validated
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ssh import route_to

_FOR_THE_CONTROLLER = ("state", "restart", "wait", "ignore_nccl_check", "placeholder", "kubeconfig", "context")
_COUNTS = ("max_restarts", "max_stuck_attempts", "node_wait", "stall_timeout", "startup_timeout", "stop_timeout")
_SOURCES = ("_supervisor/**/*.py", "_training_log/*.py", "_dataset/*.py", "_gpu/**/*.py", "_common/*.py")


def settings_of(options: Json, fleet: Fleet) -> Json:
    require_launchable(options)
    named = fleet.group("gpu_spares") if options["spares"] is None else options["spares"]
    if unknown := fleet.unknown(named):
        raise FleetError("bad_option", f"The inventory has no host {some(unknown)}.", "Correct the run's spares.")
    spares = [host for host in dict.fromkeys(named) if host not in options["hosts"]]
    hosts = [*options["hosts"], *spares]
    return {
        **{name: value for name, value in options.items() if name not in _FOR_THE_CONTROLLER},
        "spares": spares,
        "env": {name: str(value) for name, value in options["env"].items()},
        "routes": {host: route_to(host, fleet.task) for host in hosts},
        "health": {host: validated("gpu_health_info", fleet.health_options(host)) for host in hosts},
        "bundle": bundle("_supervisor.main", *_SOURCES, trainkit=True),
    }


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
    for name in ("nan_pattern", "progress_pattern"):
        try:
            re.compile(options[name] or "")
        except re.error as error:
            return f"has a {name} that is no regular expression ({error})"
    return None
