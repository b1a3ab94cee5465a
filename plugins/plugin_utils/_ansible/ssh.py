"""Turns a host's Ansible connection settings into the command by which a supervisor reaches it."""

from __future__ import annotations

import os
import shlex
from typing import Any

from ansible import constants
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.loader import connection_loader

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.route import Route
from .running_task import RunningTask, Variables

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
    """Raises FleetError for a connection or a way to become that works only within Ansible."""
    variables = task.variables_of(host)
    connection = _short_name(_setting("connection", variables, task))
    if connection == "local":
        command = ["/bin/sh", "-c"]
    elif connection in ("ssh", "smart"):
        command = _ssh_command(host, _ssh_options(variables, task))
    else:
        message = f"{host} uses the {connection} connection, and the supervisor speaks only SSH."
        raise FleetError("bad_option", message, "Set ansible_connection to ssh for this host.")
    sudo = _become(host, variables, task, _login_in(command))
    python = shlex.split(_interpreter(variables))
    address = variables.get("gpu_address")
    if address is not None:
        address = str(address)
    return Route(command=command, python=[*sudo, *python], address=address)


def _setting(keyword: str, variables: Variables, task: RunningTask) -> Any:
    """As in Ansible, the host's variable wins over the task's keyword."""
    return variables.get(f"ansible_{keyword}", task.keyword(keyword))


def _short_name(plugin: object) -> str:
    return str(plugin).rpartition(".")[2]


def _interpreter(variables: Variables) -> str:
    chosen = str(variables.get("ansible_python_interpreter", "auto"))
    if not chosen.startswith("auto"):
        return chosen
    facts = variables.get("ansible_facts", {})
    return str(facts.get("discovered_interpreter_python", "python3"))


def _login_in(command: list[str]) -> str | None:
    if "-l" not in command:
        return None
    return command[command.index("-l") + 1]


def _become(host: str, variables: Variables, task: RunningTask, login: str | None) -> list[str]:
    becomes = boolean(_setting("become", variables, task), strict=False)
    user = str(_setting("become_user", variables, task) or "root")
    if not becomes or user == login:
        return []
    method = _short_name(_setting("become_method", variables, task) or "sudo")
    if method != "sudo":
        message = (
            f"{host} uses become with {method}, "
            "and the supervisor can use only sudo without a password."
        )
        raise FleetError("bad_option", message, "Use sudo, or an SSH user that needs no become.")
    return ["sudo", "-n", "-H", "-u", user]


def _ssh_options(variables: Variables, task: RunningTask) -> AnsibleData:
    """The options of Ansible's ssh plugin, from wherever it would take them."""
    connection_loader.get("ssh", class_only=True)  # registers the plugin's options
    config = vars(constants)["config"]
    given = {name: variables.get(name) for name in config.get_plugin_vars("connection", "ssh")}
    keywords = {"remote_user": task.keyword("remote_user"), "port": task.keyword("port")}
    options: AnsibleData = config.get_plugin_options(
        "connection", "ssh", keys=_without_none(keywords), variables=_without_none(given)
    )
    return options


def _ssh_command(host: str, options: AnsibleData) -> list[str]:
    settings = [*_UNATTENDED, f"ConnectTimeout={options['timeout']}"]
    if not options["host_key_checking"]:
        settings.append("StrictHostKeyChecking=no")
    command = [options["ssh_executable"]]
    for setting in settings:
        command += ["-o", setting]
    if options["port"]:
        command += ["-p", options["port"]]
    if options["remote_user"]:
        command += ["-l", options["remote_user"]]
    if options["private_key_file"]:
        command += ["-i", _key_path(options["private_key_file"])]
    for name in ("ssh_args", "ssh_common_args", "ssh_extra_args"):
        command += shlex.split(options[name] or "")
    command += ["--", options["host"] or host]
    return list(map(str, command))


def _key_path(path: str) -> str:
    if path.startswith("~"):
        return path  # left for ssh, as the orchestrator has its own home
    return os.path.abspath(path)


def _without_none(mapping: AnsibleData) -> AnsibleData:
    return {name: value for name, value in mapping.items() if value is not None}
