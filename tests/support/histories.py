"""Hosts whose health is judged by the real rules, and recorded on a clock that the test sets."""

import copy

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding, as_dicts
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.check import judge
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.evidence import Evidence
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.kernel_log import Xid
from ansible_collections.gpufleet.ops.plugins.module_utils._history import store
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history import recording
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.checks import (
    FinishedCheck,
    record_check,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.reading import histories
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.conclusions import Conclusion
from tests.lab.hardware import make_gpu, make_host
from tests.support import platforms
from tests.support.hosts import facts_of
from tests.support.options import options_of
from tests.support.scripted_fleet import ScriptedFleet

HOUR = 3600
DAY = 24 * HOUR

_NICS = platforms.checked(platforms._dgx_a100())["hardware"]["nics"]
_GPU = facts_of(make_host(1))["gpus"][0]
_OPTIONS = options_of("gpu_health_info")


def new_card(slot, *, serial=True):
    card = make_gpu(slot)
    marks = {"uuid": card["uuid"], "serial": card["serial"] if serial else None}
    return {**_GPU, **marks, "index": slot, "pci_bus_id": card["bus_id"]}


class Machine:
    def __init__(self, machine_id, cards=8, *, serial=True):
        self.machine_id = machine_id
        self.cards = [new_card(slot, serial=serial) for slot in range(cards)]  # None: no driver
        self.nics = copy.deepcopy(_NICS)
        self.port = next(nic for nic in self.nics if nic["fabric"])
        self.xids = []  # None if the kernel log cannot be read

    def log_xid(self, slot, number, age=60):
        self.xids.append(Xid(f"0000:{0x07 + 8 * slot:02x}:00", number, age))

    def put(self, slot, card):
        """Returns the card that was there."""
        old = self.cards[slot]
        self.cards[slot] = {**card, "index": slot, "pci_bus_id": old["pci_bus_id"]}
        return old

    def facts(self):
        hardware = {"gpus": self.cards, "nics": self.nics, "attached_gpus": None}
        return {**hardware, "driver_version": "550", "machine_id": self.machine_id}

    def health(self, **given):
        options = {**_OPTIONS, **given}
        links = {slot: {"active": 12, "inactive": False} for slot in range(8)}
        findings = judge(self.facts(), Evidence(nvlinks=links, xids=self.xids), options)
        if self.cards is None:
            findings.append(Finding("driver_broken", "nvidia-smi failed.", "Reboot."))
        return {
            "findings": as_dicts(each for each in findings if each.code not in options["ignore"]),
            "hardware": self.facts(),
            "options": options,
            "kernel_log_read": self.xids is not None,
        }


class Site:
    """The hosts n0 to n3. Each step takes a minute."""

    def __init__(self):
        self.now = 1_790_000_000
        self.machines = {f"n{number}": Machine(f"id{number}") for number in range(4)}
        self.fleet = ScriptedFleet(list(self.machines))
        self.api = None

    def time(self):
        return self.now

    def look(self, *hosts, **options):
        self.now += 60
        results = {host: self.machines[host].health(**options) for host in hosts or self.machines}
        return recording.record_health(self.fleet, results, self.api)

    def check(self, name, verdict, *hosts, at_fault=True, message="It is slow."):
        self.now += 60
        findings = [Finding("nccl_slow", message, "Mend it.")] if verdict == "fail" else []
        conclusions = {host: Conclusion(verdict, list(findings)) for host in hosts}
        facts = {host: self.machines[host].facts() for host in hosts}
        finished = FinishedCheck(name, conclusions, facts, hosts if at_fault else ())
        record_check(self.fleet, finished, self.api)

    def crash(self, host, **more):
        self.now += 60
        event = {"code": "attempt_ended", "message": "It ended one.", "severity": "error", **more}
        return store.record(self.fleet.identity(host), host, event)

    def tell(self, host, code, message="As planned."):
        self.now += 60
        return recording.record(self.fleet, {host: [{"code": code, "message": message}]}, self.api)

    def flap(self, host):
        """One whole incident."""
        for state in ("DOWN", "ACTIVE"):
            self.machines[host].port["state"] = state
            self.look(host)

    def history(self, host):
        return histories(self.fleet, [host])[host]

    def codes(self, host):
        return [event["code"] for event in self.history(host)["events"]]

    def incidents(self, host):
        return self.history(host)["incidents"]
