"""Hosts and a cluster on which the whole NCCL check runs in the test's process."""

import copy
import json
import random
import time
from collections import defaultdict

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import as_dicts
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import cordon_marker, kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.probe.settings import SETTINGS
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.check import Check
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.ssh_launcher import PROBE_MODULE
from tests.support.clusters import node
from tests.support.options import options_of
from tests.support.probes import NVLINK, PORTS, probe_log, rack_of
from tests.support.scripted_fleet import ScriptedFleet, served

HEALTH_MODULE = "gpufleet.ops.gpu_health_info"

# What can be wrong with a host.
SLOW = "slow"  # below the floor that its ports give
THROTTLED = "throttled"  # above that floor, so that only its neighbours show it up
HANGING = "hanging"
DEAD_GPU = "dead GPU"  # its probe crashes
WRONG_SUM = "wrong sum"
UNREACHABLE = "unreachable"  # from the start
DIES = "dies"  # it answers the health check, and nothing after that
OTHER_CHECK = "other check"  # a check from another controller takes it after the health check

_CRASH = "n:1:2 [0] init.cc:1 NCCL WARN Cuda failure 'unspecified launch failure'\n"


def hardware(host):
    gpus = []
    for index in range(8):
        gpu = {"name": "NVIDIA A100-SXM4-80GB", "uuid": f"GPU-{host}-{index}", "memory_mib": 81920}
        gpus.append(
            {**gpu, "mig_enabled": False, "mig_devices": [], "processes": [], "nvlinks": 12}
        )
    return {"gpus": gpus, "nics": list(PORTS), "address": f"{host}.fabric", "machine_id": host}


class ProbedFleet(ScriptedFleet):
    """The hosts n0, n1 and so on. A test sets their `faults`, `hardware` and `health`.

    Probes meet as torchrun's do, by the master's address and port. `jobs` has the hosts of each.
    With `nvlink_racks`, each rack is an NVLink domain. `told` has each host's last settings.
    """

    def __init__(self, size, rack_size=None, seed=0):
        hosts = [f"n{number}" for number in range(size)]
        variables = {}
        for number, host in enumerate(hosts):
            variables[host] = {"gpu_rack": rack_of(number, rack_size)}
        modules = {HEALTH_MODULE: self._health_info, PROBE_MODULE: self._probe}
        super().__init__(hosts, modules, variables=variables)
        self.faults = {}
        self.hardware = {host: hardware(host) for host in hosts}
        self.health = defaultdict(list)
        self.jobs = []
        self.said = []
        self.told = {}
        self.env = None  # of the last probe over SSH
        self.nvlink_racks = False
        self._noise = random.Random(seed)
        self._job_of = {}

    def check(self, check_mode=False, **given):
        options = options_of("nccl_check", **{"launcher": "ssh", **given})
        self.down = self._hosts_that_are(UNREACHABLE)
        results = Check(options, self, self.said.append).run(check_mode=check_mode)
        return json.loads(json.dumps(results))

    def run_module(self, module, arguments, **how):
        if module == PROBE_MODULE:
            assert how["forks"] >= len(arguments), "a rank would wait for a peer without a fork"
            self.down |= self._hosts_that_are(DIES)
            self._rendezvous(arguments)
        return super().run_module(module, arguments, **how)

    def output_of(self, host, job, settings):
        """The log and the exit code of this host's probe in a job of those hosts."""
        assert len(job) == settings["nodes"]
        self.told[host] = settings
        faults = {self.faults.get(member) for member in job}
        if self.faults.get(host) == DEAD_GPU:
            return _CRASH, 1
        if faults & {HANGING, DEAD_GPU, DIES, OTHER_CHECK}:
            return probe_log(collectives=(), finished=False), None
        busbw = self._noise.uniform(165, 195)
        if SLOW in faults:
            busbw = 40
        elif THROTTLED in faults:
            busbw = 125
        wrong = int(WRONG_SUM in faults)
        collectives = settings["collectives"]
        path = "IB/0/GDRDMA"
        racks = {self.variables[member]["gpu_rack"] for member in job}
        if self.nvlink_racks and settings["multi_node_nvlink"] and len(racks) == 1:
            path = NVLINK
            busbw *= 4
        return probe_log(path, busbw=busbw, wrong=wrong, collectives=collectives), 0

    def _hosts_that_are(self, fault):
        return {host for host in self.faults if self.faults[host] == fault}

    def _health_info(self, host, options):
        return {"hardware": self.hardware[host], "findings": as_dicts(self.health[host])}

    def _rendezvous(self, arguments):
        def run_probe(program, settings, env):
            return settings

        by_master = defaultdict(list)
        for host, options in arguments.items():
            settings = served(options, run_probe)
            job = by_master[settings["master_address"], settings["master_port"]]
            assert settings["node_rank"] == len(job)
            job.append(host)
            assert settings["master_address"] == self.hardware[job[0]]["address"]
            self._job_of[host] = job
        self.jobs += by_master.values()

    def _probe(self, host, options):
        def run_probe(program, settings, env):
            self.env = env
            if self.faults.get(host) == OTHER_CHECK:
                return {"busy": True, "log": "", "exit_code": None}
            log, exit_code = self.output_of(host, self._job_of[host], settings)
            return {"busy": False, "log": log, "exit_code": exit_code}

        return served(options, run_probe)


class ProbedCluster:
    """An Api for a ProbedFleet. A Job has its pod at once, which has ended unless it `waits`."""

    def __init__(self, fleet):
        self.nodes = {host: node(host) for host in fleet.batch}
        for each in self.nodes.values():
            each["metadata"]["resourceVersion"] = "1"
        self.pods = {}
        self.waits = {}  # by Node, the reason for which a container there does not start
        self.applied = []
        self.markers = {}  # the pods that come with our cordons
        self._fleet = fleet

    def each(self, kind, namespace=None, **selectors):
        if kind == kinds.NODE:
            return list(self.nodes.values())
        if kind == kinds.POD and "metadata.name" in selectors.get("fieldSelector", ""):
            return list(self.markers.values())
        if kind == kinds.POD and namespace:
            return list(self.pods.values())
        return []

    def get(self, kind, name, namespace=None):
        if kind == kinds.NODE:
            return self.nodes.get(name)
        if kind == kinds.NAMESPACE:
            return {"metadata": {"name": name}}
        return None

    def merge(self, kind, name, patch):
        self.nodes[name]["spec"].update(patch["spec"])
        metadata = self.nodes[name]["metadata"]
        for field in ("labels", "annotations"):
            merged = {**metadata.get(field, {}), **patch["metadata"].get(field, {})}
            metadata[field] = {key: text for key, text in merged.items() if text}

    def create(self, kind, manifest, dry_run=False):
        if not dry_run and kind != kinds.EVENT:
            assert cordon_marker.LABEL in manifest["metadata"]["labels"]
            self.markers[manifest["metadata"]["name"]] = manifest
        return manifest

    def clock(self):
        return time.monotonic()

    def apply(self, kind, manifest):
        self.applied.append(manifest)
        name = manifest["metadata"]["name"]
        if kind == kinds.JOB:
            self.pods[name] = self._pod_of(manifest)
        return {"metadata": {"name": name, "uid": f"uid-{name}"}}

    def delete(self, kind, name, namespace):
        if kind == kinds.POD:
            self.markers.pop(name, None)
        else:
            del self.pods[name]

    def pod_log(self, name, namespace, **query):
        spec = self.pods[name]["spec"]
        job = []
        for pod in list(self.pods.values()):
            if pod["spec"]["subdomain"] == spec["subdomain"]:
                job.append(pod["spec"]["nodeName"])
        env = {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}
        log, _exit_code = self._fleet.output_of(spec["nodeName"], job, json.loads(env[SETTINGS]))
        return log

    def _pod_of(self, job):
        pod = copy.deepcopy(job["spec"]["template"])
        (selector,) = pod["spec"]["affinity"]["nodeAffinity"].values()
        (on,) = selector["nodeSelectorTerms"][0]["matchFields"][0]["values"]
        state = {"terminated": {"exitCode": 0}}
        if on in self.waits:
            state = {"waiting": {"reason": self.waits[on]}}
        pod["metadata"]["name"] = job["metadata"]["name"]
        pod["spec"]["nodeName"] = on
        pod["status"] = {"containerStatuses": [{"name": "probe", "state": state}]}
        return pod
