"""Idle hosts in a cluster, on which the real sweep, maintenance and repair run unpatched."""

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.check import health_of
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._repair import progress
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import out_list
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.moves import control
from tests.support.burning_fleet import BurningFleet
from tests.support.clusters import node
from tests.support.fake_api import FakeApi
from tests.support.scripted_fleet import served

_ON_THE_ORCHESTRATOR = (
    out_list.list_out,
    out_list.mark_out,
    out_list.mark_in,
    control.runs_on,
    control.plan_moves,
    control.ask_for_moves,
    progress.read_progress,
    progress.replace_progress,
)
_POOL_CHECKS = ["port_down", "port_slow", "ports_missing"]


class CountingApi(FakeApi):
    """Its only pods are the cordons' markers. It counts the lists of all Nodes and all pods."""

    node_lists = 0
    pod_lists = 0

    def each(self, kind, namespace=None, **how):
        if kind == kinds.NODE:
            self.node_lists += 1
            return super().each(kind, namespace, **how)
        selector = how.get("fieldSelector", "")
        if selector.endswith("spec.nodeName!="):
            self.pod_lists += 1
        named = self.get(kind, selector.removeprefix("metadata.name="), namespace)
        return [named] if named else []

    def delete(self, kind, name, namespace=None, **_how):
        """Nothing here owns anything, so the other objects need no search."""
        self.objects.pop((kind.name, namespace, name), None)

    def apply(self, kind, manifest, **_how):
        return self.merge(kind, manifest["metadata"]["name"], manifest)


class WholeFleet(BurningFleet):
    """The orchestrator's stores are the real ones, under XDG_STATE_HOME."""

    def __init__(self, size):
        super().__init__(size)
        self.api = CountingApi(node=[node(host) for host in self.batch])
        self.variables["all"] = {"gpufleet_nccl": {"launcher": "ssh"}}
        self.modules["gpufleet.ops._run_control"] = self._orchestrator
        self.modules["gpufleet.ops._repair_progress"] = self._orchestrator
        self.modules["gpufleet.ops._link_counters"] = self._link_counters
        self.modules["gpufleet.ops.gpu_facts"] = self._gpu_facts
        self.modules["gpufleet.ops._repair_node"] = self._repair_node

    def _health_info(self, host, options):
        result = super()._health_info(host, options)
        return {**result, "health": health_of(self.health[host]), "pool_checks": _POOL_CHECKS}

    def _orchestrator(self, _host, options):
        return served(options, *_ON_THE_ORCHESTRATOR)

    def _link_counters(self, _host, options):
        def mark_maintenance(**_arguments):
            return {"is_root": True}

        return served(options, mark_maintenance)

    def _repair_node(self, host, options):
        def read_boot():
            return {"boot_id": host}

        def read_evidence(**_arguments):
            return {"files": {"kernel.log": "", "nvidia-smi-q.txt": ""}, "unread": {}}

        def read_readiness(**_arguments):
            calm = {"driver_fault": None, "is_settling": False, "runs_a_check": False}
            return {"boot_id": host, **calm}

        return served(options, read_boot, read_evidence, read_readiness)

    def _gpu_facts(self, host, _options):
        return {"ansible_facts": {"gpufleet": self.hardware[host]}, "findings": []}
