"""The hosts of a play, as a fleet task sees them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding, FleetError, Json
from ansible_collections.gpufleet.ops.plugins.module_utils._common.text import last_line
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.nodes import node_name
from ansible_collections.gpufleet.ops.plugins.plugin_utils._internals import RunningTask


class Fleet:
    def __init__(self, task: RunningTask, variables: Mapping[str, Any]) -> None:
        self.task = task
        self.me = str(variables["inventory_hostname"])
        self.batch = [str(host) for host in variables["ansible_play_batch"]]
        self._variables = variables

    @property
    def recipients(self) -> list[str]:
        """Who is owed a result. A failed host has left the batch, but still runs `always` tasks."""
        return list(dict.fromkeys([*self.batch, self.me]))

    def group(self, name: str) -> list[str]:
        return [str(host) for host in self._variables["groups"].get(name, [])]

    def unknown(self, hosts: Iterable[str]) -> list[str]:
        known = {"localhost", *self.group("all")}
        return [host for host in hosts if host not in known]

    def taking_part(self, named: list[str] | None) -> list[str]:
        """The hosts that the task runs on: still in the play, not skipped by `when`, and among `named` if given."""
        allowed = set(self.batch if named is None else named)
        return [host for host in self.batch if host in allowed and self.task.applies_to(host)]

    def failed(self) -> set[str]:
        """The play's hosts that have failed or were unreachable, in this play or an earlier one."""
        return set(self._variables["ansible_play_hosts_all"]) - set(self._variables["ansible_play_hosts"])

    def play_hosts(self) -> dict[str, Mapping[str, Any]]:
        """With their variables, failed or not."""
        return {str(host): self._variables["hostvars"][host] for host in self._variables["ansible_play_hosts_all"]}

    def outside_limit(self, hosts: list[str]) -> list[str]:
        return [host for host in hosts if host not in self.task.within_limit]

    def check_health(self, hosts: list[str], timeout: int) -> dict[str, Json]:
        """The result of gpu_health_info on each host, fresh, as GPUs may have become busy since the play began."""
        arguments = {host: self.health_options(host) for host in hosts}
        return self.task.run_module("gpufleet.ops.gpu_health_info", arguments, timeout=timeout)

    def health_options(self, host: str) -> Json:
        given = self.host_variables(host, "gpufleet_health", "gpu_nvidia_smi", "gpu_fabric_ports")
        own = {name: given[f"gpu_{name}"] for name in ("nvidia_smi", "fabric_ports")}
        return {**own, **(given["gpufleet_health"] or {})}

    def host_variables(self, host: str, *names: str) -> Json:
        variables = self.task.variables_of(host)
        return {name: variables.get(name) for name in names}

    def has_kubernetes(self) -> bool:
        return bool(boolean(self.task.variables_of(self.me).get("gpufleet_kubernetes", True)))

    def optional_cluster(self, options: Json) -> Api | None:
        """For work that is useful with Kubernetes and possible without."""
        try:
            return Api.of(options) if self.has_kubernetes() else None
        except FleetError as error:
            if options["kubeconfig"] or error.finding.code not in ("kubeconfig_missing", "kube_client_missing"):
                raise
            return None

    def settings(self, name: str) -> Json:
        """An inventory variable that holds a module's options."""
        settings = self.task.variables_of(self.me).get(name) or {}
        if not isinstance(settings, Mapping):
            raise FleetError("bad_option", f"{name} is not a mapping.", "Write it as {option: value}.")
        return dict(settings)

    def cluster(self) -> Json:
        """The inventory's choice of cluster, as options."""
        variables = self.task.variables_of(self.me)
        options = {name: variables.get(f"gpufleet_{name}") for name in ("kubeconfig", "context")}
        return {name: value for name, value in options.items() if value}

    def output_dir(self, name: str) -> Json:
        """The option that puts a report into its own folder under gpufleet_output_dir, if that is set."""
        folder = self.task.variables_of(self.me).get("gpufleet_output_dir")
        return {"output_dir": os.path.join(folder, name)} if folder else {}

    def identity(self, host: str) -> str:
        """With its address, as two inventories may use one name."""
        return f"{host} {self._variables['hostvars'][host].get('ansible_host', host)}"

    def node_name(self, host: str) -> str:
        return node_name(host, self._variables["hostvars"][host])


def findings_of(host: str, result: Json) -> list[Finding]:
    """What a module's result says is wrong on `host`, whether or not the module came to run."""
    if result.get("unreachable") or result.get("timedout"):
        message = f"{host} cannot be reached: {last_line(str(result.get('msg', '')))}"
        return [Finding("unreachable", message, "Check that it is up and that SSH to it works.", host=host)]
    if result.get("failed") and not result.get("findings"):
        said = last_line(str(result.get("module_stderr") or result.get("msg", "")))
        fix = "Check that it has Python 3.9 or later; -vvv shows more."
        return [Finding("module_failed", f"A task failed on {host}: {said}", fix, host=host)]
    return [Finding(**finding).on(host) for finding in result.get("findings", [])]
