"""A Fleet with no Ansible behind it, on which a domain's whole job runs in the test's process."""

import copy
import json

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import answer, outcome
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.options import (
    those_of,
    validated,
)

UNREACHABLE = {"unreachable": True, "msg": "ssh: connect to host: No route to host"}


def served(options, *functions):
    """What an internal module that serves these functions would return."""
    return outcome(lambda: answer(options, *functions))


class ScriptedFleet:
    """`modules` maps a module's full name to a function of (host, options) that gives its result.

    The hosts in `down` are unreachable. `calls` has each (module, host) that was asked.
    """

    def __init__(self, hosts, modules=None, *, variables=None, groups=None, api=None):
        self.batch = list(hosts)
        self.me = self.batch[0]
        self.modules = modules or {}
        self.variables = variables or {}  # by host; those under "all" hold for every host
        self.groups = {"gpu_nodes": list(hosts), **(groups or {})}
        self.api = api
        self.down = set()
        self.calls = []

    @property
    def recipients(self):
        return self.batch

    def group(self, name):
        return list(self.groups.get(name, []))

    def unknown(self, hosts):
        known = {"localhost"}.union(*self.groups.values())
        return [host for host in hosts if host not in known]

    def taking_part(self, named):
        return [host for host in self.batch if named is None or host in named]

    def with_hosts(self, hosts):
        fleet = copy.copy(self)
        fleet.me = hosts[0]
        fleet.batch = list(hosts)
        return fleet

    def failed(self):
        return set()

    def play_hosts(self):
        return {host: self._variables_of(host) for host in self.batch}

    def outside_limit(self, hosts):
        return [host for host in hosts if host not in ("localhost", *self.batch)]

    def identity(self, host):
        return f"{host} {host}"

    def node_name(self, host):
        return self._variables_of(host).get("k8s_node_name", host)

    def host_variables(self, host, *names):
        return {name: self._variables_of(host).get(name) for name in names}

    def settings(self, name):
        return dict(self._variables_of(self.me).get(name) or {})

    def cluster(self):
        return {}

    def output_dir(self, name):
        folder = self._variables_of(self.me).get("gpufleet_output_dir")
        return {"output_dir": f"{folder}/{name}"} if folder else {}

    def validated(self, module, options):
        return validated(module, options)

    def those_of(self, module, options):
        return those_of(module, options)

    def has_kubernetes(self):
        return self.api is not None

    def optional_cluster(self, options):
        return self.api

    def route_to(self, host):
        return {"command": ["/bin/sh", "-c"], "python": ["python3"], "address": None}

    def turns_for(self, hosts):
        return 1

    def drop_connections(self, hosts):
        pass

    def run_module(self, module, arguments, *, forks=None, timeout=0, as_task=True):
        results = {}
        for host, options in arguments.items():
            self.calls.append((module, host))
            if host in self.down:
                results[host] = dict(UNREACHABLE)
            else:
                results[host] = _over_the_wire(self.modules[module](host, _over_the_wire(options)))
        return results

    def _variables_of(self, host):
        return {**self.variables.get("all", {}), **self.variables.get(host, {})}


def _over_the_wire(value):
    return json.loads(json.dumps(value))
