"""The Fleet that a running Ansible play stands behind. The protocol documents its methods."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData, HostVariables
from ...module_utils._common.route import Route
from ...module_utils._kube.api import Api
from ...module_utils._kube.config import ClusterOptions
from ...module_utils._kube.nodes import node_name
from . import served, ssh
from .host_variables import variables_by_host, variables_of
from .options import those_of, validated
from .running_task import RunningTask

_NO_CLUSTER_AT_HAND = ("kubeconfig_missing", "kube_client_missing")


class PlayFleet:
    def __init__(self, task: RunningTask, variables: AnsibleData) -> None:
        self.task = task
        self.me = str(variables["inventory_hostname"])
        self.batch = [str(host) for host in variables["ansible_play_batch"]]
        self._variables = variables
        self._hosts_are_chosen = False  # by with_hosts

    @property
    def recipients(self) -> list[str]:
        assert self.task.lockstep
        return self.task.lockstep.hosts

    def group(self, name: str) -> list[str]:
        return [str(host) for host in self._variables["groups"].get(name, [])]

    def unknown(self, hosts: Iterable[str]) -> list[str]:
        known = {"localhost", *self.group("all")}
        return [host for host in hosts if host not in known]

    def taking_part(self, named: list[str] | None) -> list[str]:
        hosts = list(self.batch)
        if named is not None:
            allowed = set(named)
            hosts = [host for host in hosts if host in allowed]
        if self._hosts_are_chosen:
            return hosts
        at_this_task = set(self.recipients)
        return [host for host in hosts if host in at_this_task and self.task.applies_to(host)]

    def with_hosts(self, hosts: list[str]) -> PlayFleet:
        fleet = copy.copy(self)
        fleet.me = hosts[0]
        fleet.batch = list(hosts)
        fleet._hosts_are_chosen = True
        return fleet

    def failed(self) -> set[str]:
        every_host = set(self._variables["ansible_play_hosts_all"])
        return every_host - set(self._variables["ansible_play_hosts"])

    def play_hosts(self) -> dict[str, HostVariables]:
        hosts = map(str, self._variables["ansible_play_hosts_all"])
        return variables_by_host(hosts, self._variables["hostvars"])

    def outside_limit(self, hosts: list[str]) -> list[str]:
        return [host for host in hosts if host not in self.task.within_limit]

    def identity(self, host: str) -> str:
        address = variables_of(host, self._variables["hostvars"]).get("ansible_host", host)
        return f"{host} {address}"

    def node_name(self, host: str) -> str:
        return node_name(host, variables_of(host, self._variables["hostvars"]))

    def host_variables(self, host: str, *names: str) -> AnsibleData:
        variables = self.task.variables_of(host)
        return {name: variables.get(name) for name in names}

    def settings(self, name: str) -> AnsibleData:
        settings = self._own_variable(name) or {}
        if not isinstance(settings, Mapping):
            fix = "Write it as {option: value}."
            raise FleetError("bad_option", f"{name} is not a mapping.", fix)
        return dict(settings)

    def cluster(self) -> AnsibleData:
        return self.task.variables_of(self.me).cluster_options()

    def output_dir(self, name: str) -> dict[str, str]:
        folder = self._own_variable("gpufleet_output_dir")
        if not folder:
            return {}
        return {"output_dir": os.path.join(folder, name)}

    def validated(self, module: str, options: AnsibleData) -> AnsibleData:
        return validated(module, options)

    def those_of(self, module: str, options: AnsibleData) -> AnsibleData:
        return those_of(module, options)

    def has_kubernetes(self) -> bool:
        return bool(boolean(self._own_variable("gpufleet_kubernetes", True)))

    def optional_cluster(self, options: ClusterOptions) -> Api | None:
        if not self.has_kubernetes():
            return None
        try:
            return Api.of(options)
        except FleetError as error:
            if options["kubeconfig"] or error.finding.code not in _NO_CLUSTER_AT_HAND:
                raise
            return None

    def route_to(self, host: str) -> Route:
        return ssh.route_to(host, self.task)

    def turns_for(self, hosts: int) -> int:
        return self.task.turns_for(hosts)

    def drop_connections(self, hosts: list[str]) -> None:
        self.task.nested_play.drop_connections(hosts)

    def run_module(
        self,
        module: str,
        arguments: Mapping[str, Mapping[str, object]],
        *,
        forks: int | None = None,
        timeout: int = 0,
        as_task: bool = True,
    ) -> dict[str, AnsibleData]:
        if list(arguments) == ["localhost"] and not as_task and not timeout:
            options = arguments["localhost"]
            if self._is_localhost_this_process() and served.runs_in_any_process(module, options):
                return {"localhost": served.run_here(module, options)}
        return self.task.nested_play.run(
            module, arguments, forks=forks, timeout=timeout, as_task=as_task
        )

    def _is_localhost_this_process(self) -> bool:
        """Its machine and its user. One in the inventory may be neither."""
        return "localhost" not in self.group("all") and not self.task.overrides_localhost

    def _own_variable(self, name: str, default: object = None) -> Any:
        return self.task.variables_of(self.me).get(name, default)
