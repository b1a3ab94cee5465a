"""node_maintenance with the real list of hosts and history, and scripted runs and hosts."""

import itertools

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    Finding,
    FleetError,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import cordon, holds, kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import ApiError
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.status import Status, finding_for
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import out_list
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.reading import histories
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance import (
    gpu_release,
    maintenance,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance.removal import (
    forget_maintenance,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance.task import maintain
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import quarantine
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.moves import (
    HostsOfRuns,
    Moves,
)
from tests.support.clusters import node, pod
from tests.support.fake_api import FakeApi
from tests.support.options import options_of
from tests.support.scripted_fleet import ScriptedFleet, served

HOSTS = ["n0", "n1", "n2"]
BUDGET = {"causes": [{"reason": "DisruptionBudget", "message": "The disruption budget b needs 1"}]}


class Killed(BaseException):
    pass


class Cluster(FakeApi):
    """`refusals` has, by pod, the Status that its eviction gets until the clock says so."""

    def __init__(self, site):
        super().__init__(node=[node(host) for host in HOSTS])
        self.site = site
        self.now = 0
        self.refusals = {}

    def clock(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def evict(self, pod, *, dry_run=False):
        name = pod["metadata"]["name"]
        status, until = self.refusals.get(name, (None, 0))
        if self.now < until:
            raise ApiError(finding_for(status, kinds.POD, "POST"), status)
        if dry_run:
            return
        if pod["spec"]["nodeName"] in self.site.down:
            self.merge(kinds.POD, name, {"metadata": {"deletionTimestamp": "now"}}, "default")
        else:
            self.delete(kinds.POD, name, "default")

    def add_pod(self, name, on="n0", owner="Job", gpus=1, annotations=None, **spec):
        made = pod(name, on, gpus, **spec)
        made["metadata"]["annotations"] = annotations or {}
        if owner:
            made["metadata"]["ownerReferences"] = [{"kind": owner, "controller": True, "uid": "o"}]
        self.add(kinds.POD, made)

    def pods(self):
        return sorted(each["metadata"]["name"] for each in self.each(kinds.POD))

    def cordoned(self):
        return [host for host in HOSTS if self.get(kinds.NODE, host)["spec"].get("unschedulable")]

    def _write(self, *arguments, **more):
        self.site.may_be_killed()
        return super()._write(*arguments, **more)


class Site(ScriptedFleet):
    """The run `train` is on the hosts in `training`, and has `spares`."""

    def __init__(self):
        modules = {
            "gpufleet.ops._run_control": self._run_control,
            "gpufleet.ops._link_counters": self._link_counters,
            "gpufleet.ops.gpu_facts": self._gpu_facts,
        }
        super().__init__(HOSTS, modules, api=Cluster(self))
        self.training = []
        self.spares = []
        self.processes = {}
        self.broken_drivers = set()
        self.link_marks = []
        self.steps_left = None
        self.move_findings = []

    def call(self, hosts, state, check_mode=False, **given):
        self.batch = hosts.split()
        options = options_of("node_maintenance", state=state, **given)
        return maintain(options, self, lambda line: None, check_mode=check_mode)

    def events(self, host):
        return [event["code"] for event in histories(self, [host])[host]["events"]]

    def may_be_killed(self):
        if self.steps_left is not None:
            self.steps_left -= 1
            if self.steps_left < 0:
                self.steps_left = None
                raise Killed

    def run_module(self, *arguments, **how):
        self.may_be_killed()
        return super().run_module(*arguments, **how)

    def plan_moves(self, _fleet, hosts, *, wait_for_save=False, closed):
        leaving = [host for host in self.training if host in hosts]
        if not leaving:
            return []
        usable = [spare for spare in self.spares if spare not in closed]
        plan = {"run": "train", "hosts": leaving, "saves_on_stop": True, "obstacle": None}
        if len(usable) < len(leaving):
            obstacle = Finding("no_spare", "The run train would stop.", "Add a spare.")
            return [{**plan, "spares": {}, "obstacle": obstacle.as_dict()}]
        return [{**plan, "spares": dict(zip(leaving, usable, strict=False))}]

    def hosts_of_runs(self, _fleet, hosts):
        return HostsOfRuns({}, {host: ["train"] for host in hosts if host in self.spares})

    def move_runs(self, fleet, hosts, *, closed, **_how):
        assert {self.identity(host) for host in hosts} <= set(out_list.read())
        moved = []
        for plan in self.plan_moves(fleet, hosts, closed=closed):
            self.training = list(plan["spares"].values())
            for host in plan["hosts"]:
                spare = plan["spares"].get(host)
                moved.append({"run": "train", "host": host, "spare": spare, "status": "stopped"})
        return Moves(moved, self.move_findings, bool(moved))

    def _run_control(self, host, options):
        return served(options, out_list.list_out, out_list.mark_out, out_list.mark_in)

    def _link_counters(self, host, options):
        def mark_maintenance(is_under_way, **_more):
            self.link_marks.append((host, is_under_way))
            return {"is_root": True}

        return served(options, mark_maintenance)

    def _gpu_facts(self, host, options):
        if host in self.broken_drivers:
            fault = Finding("driver_missing", "No NVIDIA driver was found.", "Install it.")
            return {"failed": True, "findings": [fault.as_dict()]}
        return {
            "ansible_facts": {"gpufleet": {"gpus": [{"processes": self.processes.get(host, [])}]}}
        }


@pytest.fixture
def new_site(monkeypatch, tmp_path):
    numbers = itertools.count()

    def make():
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / str(next(numbers))))
        made = Site()
        monkeypatch.setattr(maintenance, "plan_moves", made.plan_moves)
        monkeypatch.setattr(maintenance, "hosts_of_runs", made.hosts_of_runs)
        monkeypatch.setattr(maintenance, "move_runs", made.move_runs)
        monkeypatch.setattr(gpu_release.time, "sleep", made.api.sleep)
        return made

    return make


@pytest.fixture
def site(new_site):
    return new_site()


def codes(result):
    return [finding["code"] for finding in result["findings"]]


def assert_untouched(site, tmp_path):
    assert (site.api.writes, site.link_marks, list(tmp_path.iterdir())) == ([], [], [])


def test_out_and_in_each_change_once_and_check_mode_foresees_it(site, tmp_path):
    site.training, site.spares = ["n0"], ["n2"]
    site.api.add_pod("job")
    foreseen = site.call("n0", "out", check_mode=True, reason="firmware")["n0"]
    assert_untouched(site, tmp_path)

    out = site.call("n0", "out", reason="firmware")["n0"]
    for key in ("changed", "state", "moved_runs", "evicted_pods", "diff"):
        assert out[key] == foreseen[key]
    assert (out["moved_runs"], out["evicted_pods"], codes(out)) == (["train"], ["default/job"], [])
    assert site.api.cordoned() == ["n0"]
    again = site.call("n0", "out")["n0"]
    assert (again["changed"], again["reason"]) == (False, "firmware")

    assert site.call("n0", "in", check_mode=True)["n0"]["changed"]
    assert site.call("n0", "in")["n0"]["diff"]["after"] == out["diff"]["before"]
    assert not site.call("n0", "in")["n0"]["changed"]
    assert (site.api.cordoned(), site.api.pods()) == ([], [])
    assert site.events("n0") == ["maintenance_out", "run_moved", "maintenance_in"]
    assert site.link_marks == [("n0", True), ("n0", True), ("n0", False)]


def test_a_run_without_enough_open_spares_keeps_its_hosts_and_spares_unless_forced(site, tmp_path):
    site.training, site.spares = ["n0", "n1"], ["n2"]
    for result in site.call("n0 n1 n2", "out").values():
        assert (result["state"], result["changed"], codes(result)) == ("in", False, ["no_spare"])
    assert_untouched(site, tmp_path)

    site.api.objects["Node", None, "n2"]["spec"]["unschedulable"] = True
    assert site.call("n0", "out")["n0"]["failed"]
    assert site.call("n0", "out", check_mode=True, force=True)["n0"]["stopped_runs"] == ["train"]
    assert site.call("n0", "out", force=True)["n0"]["stopped_runs"] == ["train"]


def test_a_move_that_fails_leaves_the_host_out_and_its_pods_alone(site):
    site.api.add_pod("job")
    site.move_findings = [Finding("move_unfinished", "Not yet.", "Wait.", host="n0")]
    results = site.call("n0 n1", "out")
    assert (results["n0"]["failed"], results["n0"]["state"]) == (True, "out")
    assert "failed" not in results["n1"]
    assert "job" in site.api.pods()


@pytest.mark.parametrize(
    "precious", [{"owner": None}, {"volumes": [{"name": "work", "emptyDir": {}}]}]
)
def test_a_pod_whose_work_is_lost_is_named_also_beforehand(site, precious):
    site.api.add_pod("notebook", **precious)
    site.api.add_pod("job", "n1", volumes=[{"name": "shm", "emptyDir": {"medium": "Memory"}}])
    for check_mode in (True, False):
        results = site.call("n0 n1", "out", check_mode=check_mode)
        assert results["n0"]["evicted_pods"] == ["default/notebook"]
        assert (codes(results["n0"]), codes(results["n1"])) == (["eviction_loses_work"], [])
        assert "failed" not in results["n0"]
    assert "notebook" not in site.api.pods()


def test_only_gpu_pods_that_can_go_elsewhere_are_evicted(site):
    api = site.api
    slices = [{"name": "it", "resources": {"limits": {"nvidia.com/mig-1g.10gb": "1"}}}]
    api.add_pod("mig", containers=slices)
    for name, driver in (("dra", "gpu.nvidia.com"), ("nic", "dra.net")):
        api.add_pod(name, gpus=0, resourceClaims=[{"resourceClaimName": name}])
        allocation = {"devices": {"results": [{"driver": driver, "pool": "n0", "device": "d"}]}}
        metadata = {"name": name, "namespace": "default"}
        api.add(kinds.RESOURCE_CLAIM, {"metadata": metadata, "status": {"allocation": allocation}})
    api.add_pod("web", gpus=0)
    api.add_pod("elsewhere", "n1")
    api.add_pod("daemon", owner="DaemonSet")
    api.add_pod("static", owner="Node", annotations={"kubernetes.io/config.mirror": "x"})
    api.add_pod("hold-n0", labels=holds.labels("n0"))
    api.add_pod("hold-n1", "n1", labels=holds.labels("n1"))

    result = site.call("n0", "out")["n0"]
    assert result["evicted_pods"] == ["default/mig", "default/dra"]
    assert codes(result) == ["gpu_pods_stay"]
    left = [name for name in api.pods() if not name.startswith("gpufleet-cordon")]
    assert left == ["daemon", "elsewhere", "hold-n1", "nic", "static", "web"]


def test_a_budget_is_tried_until_the_timeout_even_when_forced(site):
    site.api.add_pod("job")
    site.api.refusals["job"] = (Status(429, "Cannot evict", BUDGET, is_from_kubernetes=True), 100)
    blocked = site.call("n0", "out", timeout=60, force=True)["n0"]
    assert (blocked["state"], codes(blocked)) == ("out", ["eviction_blocked"])
    assert "default/job cannot be evicted. The disruption budget b" in blocked["msg"]
    assert site.call("n0", "out", timeout=60)["n0"]["evicted_pods"] == ["default/job"]


def test_an_account_that_may_not_evict_is_refused_first(site, tmp_path):
    site.api.add_pod("job")
    site.api.refusals["job"] = (Status(403, "pods/eviction", {}, is_from_kubernetes=True), 1e9)
    assert codes(site.call("n0", "out")["n0"]) == ["api_forbidden"]
    assert_untouched(site, tmp_path)


def test_a_compute_process_is_named_and_keeps_its_placeholder(site):
    site.processes["n0"] = [{"name": "python", "pid": 7}]
    site.api.add_pod("hold", labels=holds.labels("n0"))
    result = site.call("n0", "out", timeout=10)["n0"]
    assert codes(result) == ["gpus_not_idle"]
    assert "python (pid 7)" in result["msg"]
    assert "hold" in site.api.pods()


def test_a_dead_host_a_broken_driver_and_a_missing_node_go_out_at_once_and_say_so(site):
    site.down = {"n0"}
    site.api.add(kinds.NODE, node("n0", ready=False))
    site.api.add_pod("job")
    site.broken_drivers = {"n1"}
    del site.api.objects["Node", None, "n2"]
    results = site.call("n0 n1 n2", "out")
    assert [(each["state"], each.get("failed")) for each in results.values()] == [("out", None)] * 3
    assert codes(results["n0"]).count("gpus_unverified") == 2
    assert "No NVIDIA driver" in results["n1"]["findings"][0]["message"]
    assert (codes(results["n2"]), site.api.now) == (["node_not_found"], 0)


def test_it_works_without_kubernetes(site):
    site.api = None
    site.training, site.spares = ["n0"], ["n2"]
    out = site.call("n0", "out")["n0"]
    assert (out["state"], out["moved_runs"], codes(out)) == ("out", ["train"], [])
    assert site.call("n0", "in")["n0"]["changed"]
    assert out_list.read() == {}


def test_a_node_in_quarantine_stays_cordoned_and_a_pass_opens_none_that_is_out(site):
    site.call("n0 n1", "out")
    for name in ("n0", "n1"):
        quarantine.move(site.api, name, "any", inside=True)
    back = site.call("n0", "in")["n0"]
    assert (back["closed"], codes(back)) == ("quarantined", ["still_in_quarantine"])
    verdicts = quarantine.Verdicts("nccl", "any", [], ["n1"])
    done = quarantine.enforce(site.api, {"n1": "n1"}, verdicts, 100, check_mode=False)
    assert "stays cordoned" in done.news[0]
    assert site.api.cordoned() == ["n0", "n1"]


@pytest.mark.parametrize(("killed", "then"), [("out", "out"), ("out", "in"), ("in", "in")])
def test_a_kill_at_any_step_is_mended_by_the_next_run(new_site, killed, then):
    for steps in itertools.count():
        site = new_site()
        site.training, site.spares = ["n0"], ["n2"]
        site.api.add_pod("job")
        if killed == "in":
            site.call("n0", "out")
        site.steps_left = steps
        try:
            site.call("n0", killed)
            break
        except Killed:
            pass
        assert codes(site.call("n0", then)["n0"]) == []
        if then == "out":
            assert (site.api.cordoned(), site.training) == (["n0"], ["n2"])
            assert "job" not in site.api.pods()
            site.call("n0", "in")
        assert (site.api.cordoned(), out_list.read()) == ([], {})
        assert set(site.api.pods()) <= {"job"}
        if killed == then:
            events = [code for code in site.events("n0") if code != "run_moved"]
            assert events == ["maintenance_out", "maintenance_in"]
    assert steps > 3


@pytest.mark.parametrize("bad", [{"timeout": 0}, {"reason": "x" * 501}])
def test_bad_options_are_refused(site, bad):
    with pytest.raises(FleetError, match=next(iter(bad))):
        site.call("n0", "out", **bad)


def test_a_teardown_forgets_the_maintenance_of_its_hosts(site):
    site.call("n0 n1", "out")
    for check_mode in (True, False):
        removed, _ = forget_maintenance(site, site.api, ["n0", "n2"], check_mode=check_mode)
        assert removed == ["the maintenance of n0"]
    assert cordon.why_closed(site.api.get(kinds.NODE, "n0")) is None
    assert (list(out_list.read()), len(site.api.pods())) == ([site.identity("n1")], 1)
    assert forget_maintenance(site, site.api, ["n0"], check_mode=False) == ([], [])
