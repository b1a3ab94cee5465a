"""What becomes of a monitor's findings and faults, in whole runs in virtual time."""

import time
from unittest import mock

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import monitors
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.monitor import Monitor
from tests.support.scripted_run import ScriptedRun


def finding_monitor(hosts_at):
    """`hosts_at` gives the hosts that have a finding at each second. Its words keep changing."""

    class Finder(Monitor):
        def __init__(self, scene):
            super().__init__(scene)
            self.began = time.monotonic()

        def findings(self, now):
            hosts = hosts_at(now - self.began)
            return [Finding("port_down", f"At {now}.", "Mend it.", host=host) for host in hosts]

    return Finder


def run_with(folder, *kinds, **options):
    run = ScriptedRun(folder, hosts="a", **options)
    with mock.patch.object(monitors, "KINDS", kinds):
        journal = run.to_the_end()
    told = [message["host"] for _, message in run.told if message["event"] == "port_down"]
    return journal, told


def test_a_finding_is_told_again_only_after_a_long_absence(tmp_path):
    def hosts_at(second):
        return ["a"] if 5 < second < 10 or 20 < second < 30 or 400 < second < 410 else []

    journal, told = run_with(tmp_path, finding_monitor(hosts_at), steps=420)
    assert told == ["a", "a"]
    assert journal.attempts[0].findings == []


def test_a_flood_is_told_briefly_and_leaves_the_runs_own_findings_alone(tmp_path):
    def hosts_at(second):
        return [f"node{number}" for number in reversed(range(min(int(second) * 20, 256)))]

    journal, told = run_with(tmp_path, finding_monitor(hosts_at))
    assert told[5:] == [None, None]  # the first wave, and all that have followed
    *named, rest = journal.attempts[0].findings
    assert {each["host"] for each in named} == set(told[:5])
    assert rest["message"].startswith("The same on 251 more hosts: ")
    assert journal.findings == []


def test_a_host_that_fails_after_many_others_is_still_told(tmp_path):
    def hosts_at(second):
        return [f"node{number}" for number in range(min(int(second) // 40, 8))]

    _journal, told = run_with(tmp_path, finding_monitor(hosts_at), steps=360)
    assert told == [f"node{number}" for number in range(8)]


def test_a_monitor_that_raises_ends_nothing_and_silences_no_other(tmp_path):
    class BrokenMonitor(Monitor):
        async def work(self):
            raise KeyError

        def note(self, *_):
            raise KeyError

        findings = ending = note

    journal, told = run_with(tmp_path, BrokenMonitor, finding_monitor(lambda _second: ["a"]))
    assert [each.cause for each in journal.attempts] == ["none"]
    assert told == ["a"]
    assert journal.warnings == ["The BrokenMonitor failed (KeyError), and may miss faults."]
