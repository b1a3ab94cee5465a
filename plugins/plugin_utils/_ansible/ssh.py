"""Turns a host's Ansible connection settings into the command with which the supervisor reaches it."""

from __future__ import annotations

import os
import shlex
from typing import Any

from ansible import constants
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.loader import connection_loader

from ...module_utils._common.findings import FleetError, Json
from ...module_utils._common.route import Route
from .internals import RunningTask, Variables

# ssh takes the first value that it gets for an option, so these win over the inventory's.
# Ansible's shared connections end with the playbook, and nobody is there to answer a prompt.
_UNATTENDED = (
    "ControlMaster=no",
    "ControlPath=none",
    "BatchMode=yes",
    "RequestTTY=no",
    "ServerAliveInterval=15",
)


def route_to(host: str, task: RunningTask) -> Route:
    variables = task.variables_of(host)
    connection = str(variables.get("ansible_connection", task.keyword("connection"))).rpartition(
        "."
    )[2]
    if connection == "local":
        command = ["/bin/sh", "-c"]
    elif connection in ("ssh", "smart"):
        command = _ssh_command(host, variables, task)
    else:
        message = f"{host} uses the {connection} connection, and the supervisor speaks only SSH."
        raise FleetError("bad_option", message, "Set ansible_connection to ssh for this host.")
    python = str(variables.get("ansible_python_interpreter", "auto"))
    if python.startswith("auto"):
        python = variables.get("ansible_facts", {}).get("discovered_interpreter_python", "python3")
    words = [*_become(host, variables, task, command), *shlex.split(python)]
    return {"command": command, "python": words, "address": variables.get("gpu_address")}


def _become(host: str, variables: Variables, task: RunningTask, command: list[str]) -> list[str]:
    def setting(name: str) -> Any:
        return variables.get(f"ansible_{name}", task.keyword(name))

    user = str(setting("become_user") or "root")
    login = command[command.index("-l") + 1] if "-l" in command else None
    if not boolean(setting("become"), strict=False) or user == login:
        return []
    method = str(setting("become_method") or "sudo").rpartition(".")[2]
    if method != "sudo":
        message = f"{host} uses become with {method}, and the supervisor can use only sudo without a password."
        raise FleetError("bad_option", message, "Use sudo, or an SSH user that needs no become.")
    return ["sudo", "-n", "-H", "-u", user]


def _ssh_command(host: str, variables: Variables, task: RunningTask) -> list[str]:
    connection_loader.get("ssh", class_only=True)  # registers the plugin's options
    config = vars(constants)["config"]
    given = {name: variables.get(name) for name in config.get_plugin_vars("connection", "ssh")}
    keywords = {name: task.keyword(name) for name in ("remote_user", "port")}
    options = config.get_plugin_options(
        "connection", "ssh", keys=_set_only(keywords), variables=_set_only(given)
    )

    settings = [*_UNATTENDED, f"ConnectTimeout={options['timeout']}"]
    if not options["host_key_checking"]:
        settings.append("StrictHostKeyChecking=no")
    command = [
        options["ssh_executable"],
        *(word for setting in settings for word in ("-o", setting)),
    ]
    if options["port"]:
        command += ["-p", options["port"]]
    if options["remote_user"]:
        command += ["-l", options["remote_user"]]
    if key := options["private_key_file"]:
        # `~` is left for ssh, as the orchestrator has its own home.
        command += ["-i", key if key.startswith("~") else os.path.abspath(key)]
    for name in ("ssh_args", "ssh_common_args", "ssh_extra_args"):
        command += shlex.split(options[name] or "")
    return [str(word) for word in (*command, "--", options["host"] or host)]


def _set_only(mapping: Json) -> Json:
    return {name: value for name, value in mapping.items() if value is not None}
