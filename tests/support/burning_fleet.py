"""Hosts and a cluster on which the whole burn check runs in the test's process.

The GPUs are simulated, and so is the burn's log. The launchers and the judging are the real ones.
"""

import json
import random
from collections import defaultdict

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import as_dicts
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.probe.settings import SETTINGS
from ansible_collections.gpufleet.ops.plugins.plugin_utils._burn.check import BurnCheck
from ansible_collections.gpufleet.ops.plugins.plugin_utils._burn.survey import PROBE_MODULE
from tests.support import burns
from tests.support.fake_api import is_on_node
from tests.support.options import options_of
from tests.support.probed_fleet import ProbedCluster, ProbedFleet
from tests.support.scripted_fleet import served

# What can be wrong with a host. The first three concern its GPU 3.
SLOW = "slow"
SLOW_ONCE = "slow once"
ONE_BIT = "one bit"
ALL_SLOW = "all slow"  # above the floor, so that only other hosts show it up
NO_PYTORCH = "no PyTorch"
DEAD = "dead"
DIES = "dies"  # under load
OTHER_CHECK = "other check"  # takes the host after the survey

_FAULTY_GPU = 3


class BurningFleet(ProbedFleet):
    """A test sets `ills`, `runs` and `after_load`, by host. The NCCL check runs here too.

    `loaded` has each host's settings, one for each try.
    """

    def __init__(self, size, seed=0):
        super().__init__(size, seed=seed)
        self.modules[PROBE_MODULE] = self._serve
        for facts in self.hardware.values():
            for index, gpu in enumerate(facts["gpus"]):
                gpu.update(index=index, pci_bus_id=f"00000000:{index + 1:02}:00.0")
        self.ills = {}
        self.runs = defaultdict(list)
        self.after_load = {}  # a function that changes the host
        self.loaded = defaultdict(list)
        self.xids_since = {}
        self._chance = random.Random(seed)

    def burn(self, check_mode=False, **given):
        options = options_of("gpu_burn_check", **{"launcher": "ssh", **given})
        self.down = {host for host, ill in self.ills.items() if ill == DEAD}
        self.loaded.clear()
        results = BurnCheck(options, self, self.said.append, check_mode=check_mode).run()
        return json.loads(json.dumps(results))

    def log_of(self, host, settings, visible=None):
        """With its exit code. A pod numbers its `visible` GPUs from 0."""
        self.loaded[host].append(settings)
        if host in self.after_load:
            self.after_load[host]()
        if self.ills.get(host) == DIES:
            self.down.add(host)
        if self.ills.get(host) == NO_PYTORCH:
            return "ModuleNotFoundError: No module named 'torch'\n", 1
        events = []
        for place, gpu in enumerate(visible or self.hardware[host]["gpus"]):
            if settings["device"] == "cpu":
                events = [{**self._event(host, gpu, 0, settings), "uuid": "cpu", "card": None}]
            elif gpu["uuid"] in settings["gpus"]:
                events.append(self._event(host, gpu, place, settings))
        return burns.log_of(events), 0

    def _event(self, host, gpu, index, settings):
        ill = self.ills.get(host)
        is_faulty = gpu["index"] == _FAULTY_GPU or settings["device"] == "cpu"
        is_slow = ill == SLOW or (ill == SLOW_ONCE and len(self.loaded[host]) == 1)
        speed = self._chance.uniform(0.97, 1.02)
        if ill == ALL_SLOW or (is_faulty and is_slow):
            speed *= 0.82
        event = burns.gpu(
            gpu["uuid"],
            speed=speed,
            digests={"wrong" if is_faulty and ill == ONE_BIT else "right": 40},
            index=index,
            pci_bus_id=gpu["pci_bus_id"],
        )
        return {**event, "device": settings["device"]}

    def _serve(self, host, request):
        def read_host(options, xids_since):
            self.xids_since[host] = xids_since
            health = {"hardware": self.hardware[host], "findings": as_dicts(self.health[host])}
            return {"time": 1000.0, "health": health, "runs": self.runs[host]}

        def run_burn(program, settings, env):
            if self.ills.get(host) == OTHER_CHECK:
                return {"busy": True, "log": "", "exit_code": None}
            log, exit_code = self.log_of(host, settings)
            return {"busy": False, "log": log, "exit_code": exit_code}

        return served(request, read_host, run_burn)


class BurningCluster(ProbedCluster):
    """Its device plugin gives a pod the last of a host's GPUs. `others` are not our pods."""

    def __init__(self, fleet):
        super().__init__(fleet)
        self.others = []

    def each(self, kind, namespace=None, **selectors):
        if kind == kinds.POD and not namespace:
            return [pod for pod in self.others if is_on_node(pod, selectors.get("fieldSelector"))]
        return super().each(kind, namespace, **selectors)

    def pod_log(self, name, namespace, **query):
        if not name.startswith("burn-"):
            return super().pod_log(name, namespace, **query)
        spec = self.pods[name]["spec"]
        container = spec["containers"][0]
        env = {each["name"]: each.get("value") for each in container["env"]}
        host = spec["nodeName"]
        asked = int(container["resources"]["limits"]["nvidia.com/gpu"])
        visible = self._fleet.hardware[host]["gpus"][-asked:]
        log, _exit_code = self._fleet.log_of(host, json.loads(env[SETTINGS]), visible)
        return log
