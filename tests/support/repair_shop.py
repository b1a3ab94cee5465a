"""A fleet in memory, on which the real repair and its real stored progress run, and are killed.

It fails the test as soon as a step breaks a rule, as a reboot of a busy host would.
"""

import itertools
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.cordon import Closure
from ansible_collections.gpufleet.ops.plugins.module_utils._repair import progress
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance.results import Outcome
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.claims import Claims
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.repair import Repair
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.selection import Standing
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.store import MODULE, Store
from tests.support.options import options_of
from tests.support.scripted_fleet import ScriptedFleet, served

_DEFAULTS = options_of("node_repair")


class Killed(BaseException):
    pass


@dataclass
class Machine:
    pool: str = "train"
    # port_down shows in its health, and burn only under load. A reboot mends an xid.
    fault: str | None = None
    reachable: bool = True
    is_node_ready: bool = False
    busy: bool = True
    has_spare: bool = True
    offender: bool = False
    out_reason: str | None = None
    foreign_cordon: bool = False
    failed_checks: list = field(default_factory=list)
    checks: list = field(default_factory=lambda: ["burn"])  # those that its inventory turns on
    ruled_out_by_mig: list = field(default_factory=list)
    boots: int = 0
    archives: list = field(default_factory=list)
    archived_this_boot: bool = False
    proved_by: int | None = None  # the repair in which it last passed
    staged_by: int | None = None


class Shop:
    """`on_step` is called before and after each thing that a repair does. It may kill it."""

    def __init__(self, **machines):
        self.machines = machines
        self.on_step = lambda name: None
        self.alive = set()
        self.working_on = {}  # by host, the repair that last took it out
        self.fleet = ScriptedFleet(machines, {MODULE: self._serve})
        self._numbers = itertools.count()

    def repair(self, limit=None, *, check_mode=False, **given):
        """The cases by host; None if it was killed."""
        number = next(self._numbers)
        options = {**_DEFAULTS, "select": "all" if limit else "faulty", **given}
        self.alive.add(number)
        try:
            store = Store(self.fleet, list(self.machines), check_mode=check_mode)
            claims = Claims(store, _Owners(self, number))
            steps = _Steps(self, number, check_mode)
            job = Repair(options, steps, claims, check_mode=check_mode)
            return {case.host: case for case in job.run(limit or list(self.machines))}
        except Killed:
            return None
        finally:
            self.alive.remove(number)

    def at_step(self, when, act):
        """Acts once, at the step with that number or name."""
        numbers = itertools.count()

        def on_step(name):
            if when in (next(numbers), name):
                self.on_step = lambda name: None
                act()

        self.on_step = on_step

    def kill_at(self, when):
        def kill():
            raise Killed

        self.at_step(when, kill)

    def out(self):
        return [host for host, each in self.machines.items() if each.out_reason is not None]

    def entries(self):
        return Store(self.fleet, list(self.machines), check_mode=True).entries()

    def _serve(self, _host, options):
        result = served(options, progress.read_progress, progress.replace_progress)
        if result.get("changed"):
            self.on_step("stored")
        return result


class _Owners:
    def __init__(self, shop, number):
        self._shop = shop
        self._number = number

    def me(self):
        return {"controller": "c", "lock_offset": self._number, "name": "c", "seen_at": time.time()}

    def is_me(self, owner):
        return owner is not None and owner["lock_offset"] == self._number

    def is_at_work(self, owner):
        return owner is not None and owner["lock_offset"] in self._shop.alive


def _error(code):
    return [Finding(code, f"It has {code}.", f"Mend {code}.")]


class _Steps:
    def __init__(self, shop, number, check_mode):
        self._shop = shop
        self._number = number
        self._check_mode = check_mode
        self.whole_fleet = list(shop.machines)

    def _each(self, step, hosts):
        for host in hosts:
            self._shop.on_step(f"before {step}")
            yield host, self._shop.machines[host]
            self._shop.on_step(f"after {step}")

    def _each_of_ours(self, step, hosts):
        assert not self._check_mode
        for host, machine in self._each(step, hosts):
            assert self._shop.working_on[host] == self._number
            assert machine.out_reason is not None
            yield host, machine

    def standings(self, hosts):
        standings = {}
        for host in hosts:
            each = self._shop.machines[host]
            standings[host] = Standing(
                each.pool,
                each.out_reason,
                each.foreign_cordon,
                list(each.failed_checks),
                each.is_node_ready,
            )
        self._shop.on_step("after standings")
        return standings

    def read_health(self, hosts):
        health = self.unreachable(hosts)
        for host in hosts:
            fault = self._shop.machines[host].fault
            if not health[host] and fault in ("port_down", "xid", "smi_timeout", "module_failed"):
                health[host] = _error(fault)
        return health

    survey = check_health = read_health

    def unreachable(self, hosts):
        machines = self._shop.machines
        return {host: [] if machines[host].reachable else _error("unreachable") for host in hosts}

    def take_out(self, reasons, _waves=()):
        outcomes = {}
        for host, machine in self._each("out", reasons):
            if machine.busy and not machine.has_spare:
                outcomes[host] = Outcome(host, None, None, findings=_error("no_spare"))
                continue
            outcomes[host] = Outcome(host, "why", None, changed=machine.out_reason is None)
            if machine.fault == "smi_timeout":
                outcomes[host].add(_error("gpus_unverified")[0].as_warning())
            if self._check_mode:
                continue
            self._shop.working_on[host] = self._number
            machine.out_reason = reasons[host] or machine.out_reason
            self._shop.on_step("moving its run")
            machine.busy = False
        return outcomes

    def collect_evidence(self, findings):
        evidence = {}
        for host, machine in self._each_of_ours("evidence", findings):
            machine.archives.append(f"/evidence/{host}-{len(machine.archives)}.tar.gz")
            machine.archived_this_boot = machine.reachable
            evidence[host] = SimpleNamespace(path=machine.archives[-1], findings=[])
        return evidence

    def boot_ids(self, hosts):
        return {host: f"boot{self._shop.machines[host].boots}" for host in hosts}

    def reboot(self, boot_ids):
        rebooted = {}
        for host, machine in self._each_of_ours("reboot", boot_ids):
            is_due = boot_ids[host] == f"boot{machine.boots}"
            if is_due:
                assert not machine.busy
                assert machine.archived_this_boot
                machine.boots += 1
                machine.archived_this_boot = False
                machine.proved_by = None
                if machine.fault in ("xid", "smi_timeout"):
                    machine.fault = None
            rebooted[host] = SimpleNamespace(rebooted=is_due, findings=[])
        return rebooted

    def checks_for(self, hosts):
        return {host: self._shop.machines[host].checks for host in hosts}

    def ruled_out_by_mig(self, host):
        return self._shop.machines[host].ruled_out_by_mig

    def peers(self, hosts, _exclude, _waves):
        return {host: SimpleNamespace(peer="peer", findings=[]) for host in hosts}

    def run_active_checks(self, due, _peers):
        proofs = {}
        for host, machine in self._each_of_ours("checks", due):
            assert not machine.busy
            passed = machine.fault is None
            machine.proved_by = self._number if passed else None
            machine.failed_checks = [] if passed else ["burn"]
            proofs[host] = SimpleNamespace(
                verdicts={"burn": "pass" if passed else "fail"},
                findings=[] if passed else _error("burn"),
            )
        return proofs

    def restage(self, hosts):
        for _host, machine in self._each_of_ours("restage", hosts):
            machine.staged_by = self._number
        return {}

    def repeat_offenders(self, hosts):
        machines = self._shop.machines
        return {host: _error("repeat_offender")[0] for host in hosts if machines[host].offender}

    def put_back(self, hosts):
        outcomes = {}
        for host, machine in self._each_of_ours("in", hosts):
            has_no_check = set(machine.checks) <= set(machine.ruled_out_by_mig)
            assert machine.proved_by == self._number or has_no_check
            assert machine.staged_by == self._number
            machine.out_reason = None
            closure = Closure("cordoned", "cordoned") if machine.foreign_cordon else None
            outcomes[host] = Outcome(host, None, closure, changed=True)
        return outcomes

    def _nothing(self, *_arguments):
        return {}

    await_contact = await_ready = count_link_errors = excuse_link_errors = _nothing
    label = record = say = reboot_obstacles = _nothing
