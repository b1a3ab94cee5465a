"""The Fleet that a running Ansible play stands behind. The protocol documents the methods."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.route import Route
from ...module_utils._kube.api import Api
from ...module_utils._kube.config import ClusterOptions
from ...module_utils._kube.nodes import node_name
from . import ssh
from .internals import RunningTask
from .options import validated


class PlayFleet:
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
        return set(self._variables["ansible_play_hosts_all"]) - set(
            self._variables["ansible_play_hosts"]
        )

    def play_hosts(self) -> dict[str, Mapping[str, Any]]:
        """With their variables, failed or not."""
        return {
            str(host): self._variables["hostvars"][host]
            for host in self._variables["ansible_play_hosts_all"]
        }

    def outside_limit(self, hosts: list[str]) -> list[str]:
        return [host for host in hosts if host not in self.task.within_limit]

    def validated(self, module: str, options: AnsibleData) -> AnsibleData:
        return validated(module, options)

    def route_to(self, host: str) -> Route:
        return ssh.route_to(host, self.task)

    def turns_for(self, hosts: int) -> int:
        return self.task.turns_for(hosts)

    def run_module(
        self,
        module: str,
        arguments: Mapping[str, Mapping[str, object]],
        *,
        forks: int | None = None,
        timeout: int = 0,
        as_task: bool = True,
    ) -> dict[str, AnsibleData]:
        return self.task.run_module(
            module, arguments, forks=forks, timeout=timeout, as_task=as_task
        )

    def host_variables(self, host: str, *names: str) -> AnsibleData:
        variables = self.task.variables_of(host)
        return {name: variables.get(name) for name in names}

    def has_kubernetes(self) -> bool:
        return bool(boolean(self.task.variables_of(self.me).get("gpufleet_kubernetes", True)))

    def optional_cluster(self, options: ClusterOptions) -> Api | None:
        """For work that is useful with Kubernetes and possible without."""
        try:
            return Api.of(options) if self.has_kubernetes() else None
        except FleetError as error:
            if options["kubeconfig"] or error.finding.code not in (
                "kubeconfig_missing",
                "kube_client_missing",
            ):
                raise
            return None

    def settings(self, name: str) -> AnsibleData:
        """An inventory variable that holds a module's options."""
        settings = self.task.variables_of(self.me).get(name) or {}
        if not isinstance(settings, Mapping):
            raise FleetError(
                "bad_option", f"{name} is not a mapping.", "Write it as {option: value}."
            )
        return dict(settings)

    def cluster(self) -> AnsibleData:
        """The inventory's choice of cluster, as options."""
        variables = self.task.variables_of(self.me)
        options = {name: variables.get(f"gpufleet_{name}") for name in ("kubeconfig", "context")}
        return {name: value for name, value in options.items() if value}

    def output_dir(self, name: str) -> AnsibleData:
        """The option that puts a report into its own folder under gpufleet_output_dir, if that is set."""
        folder = self.task.variables_of(self.me).get("gpufleet_output_dir")
        return {"output_dir": os.path.join(folder, name)} if folder else {}

    def identity(self, host: str) -> str:
        """With its address, as two inventories may use one name."""
        return f"{host} {self._variables['hostvars'][host].get('ansible_host', host)}"

    def node_name(self, host: str) -> str:
        return node_name(host, self._variables["hostvars"][host])
