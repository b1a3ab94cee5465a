"""Idle hosts, peers and the active checks, on simulated hosts with the real checks."""

from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding, errors
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.check import health_of
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import quarantine
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair import idle, peers
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.checks import (
    checks_for,
    run_active_checks,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.peers import (
    Candidate,
    Design,
    PeerFinder,
    best_first,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.standing_failures import (
    standing_failures,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.moves import HostsOfRuns
from tests.support import burning_fleet, probed_fleet
from tests.support.burning_fleet import BurningCluster, BurningFleet
from tests.support.clusters import pod
from tests.support.wired_fleet import WiredFleet


class Fleet(BurningFleet):
    def __init__(self, size):
        super().__init__(size)
        self.api = BurningCluster(self)
        self.variables["all"] = {}
        self.of_runs = HostsOfRuns(training={}, spare={})
        self.out = {}
        self.histories = defaultdict(lambda: {"last_checks": {}, "repeat_offender": None})

    def prove(self, **peer_of):
        """As under `--limit`, which leaves out the peers."""
        hosts = list(peer_of)
        self.jobs.clear()
        limited = self.with_hosts(hosts)
        wanted = checks_for(limited, self.api, hosts)
        return run_active_checks(limited, self.api, wanted, peer_of, self.said.append)

    def choice_for(self, host, **how):
        return self.finder().choose([host], **how)[host]

    def finder(self):
        return PeerFinder(self, self.api, idle.pools_of(self, self.batch))

    def held(self):
        standing = standing_failures(self, self.api, self.batch)
        return {host: checks for host, checks in standing.items() if checks}

    def _health_info(self, host, options):
        return {**super()._health_info(host, options), "health": health_of(self.health[host])}


@pytest.fixture(params=["ssh"])
def fleet(request, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    made = Fleet(4)
    made.variables["all"]["gpufleet_nccl"] = {"launcher": request.param}
    monkeypatch.setattr(Api, "of", lambda options: made.api)
    monkeypatch.setattr(idle, "hosts_of_runs", lambda fleet, hosts: made.of_runs)
    monkeypatch.setattr(idle, "out_hosts", lambda fleet, hosts: made.out)
    monkeypatch.setattr(peers, "histories", lambda _, hosts: {h: made.histories[h] for h in hosts})
    return made


def codes(findings):
    return [finding.code for finding in findings]


def passed(proof):
    return bool(proof.verdicts) and not errors(proof.findings)


def split(fleet, host):
    fleet.hardware[host]["gpus"] = [
        {**gpu, "mig_enabled": True} for gpu in fleet.hardware[host]["gpus"]
    ]


TAKEN = {
    "cordoned": lambda fleet: fleet.api.nodes["n1"]["spec"].update(unschedulable=True),
    "not Ready": lambda fleet: fleet.api.nodes["n1"]["status"].update(conditions=[]),
    "without a Node": lambda fleet: fleet.api.nodes.pop("n1"),
    "pod default/job": lambda fleet: fleet.api.others.append(pod("job", on="n1")),
    "(firmware)": lambda fleet: fleet.out.update(n1={"reason": "firmware"}),
    "the run llama": lambda fleet: fleet.of_runs.training.update(n1=["llama"]),
    "cannot be reached": lambda fleet: fleet.down.add("n1"),
    "notebook": lambda fleet: fleet.hardware["n1"]["gpus"][5].update(
        processes=[{"pid": 7, "name": "notebook"}]
    ),
}


@pytest.mark.parametrize("words", TAKEN)
def test_a_host_that_is_closed_busy_or_unknown_is_not_idle(fleet, words):
    TAKEN[words](fleet)
    found = idle.idle_hosts(fleet, fleet.api, fleet.batch)
    assert list(found.idle) == ["n0", "n2", "n3"]
    assert words in found.why_not["n1"]


def test_a_peer_is_a_spare_only_as_a_last_resort_and_that_is_said(fleet):
    fleet.of_runs.spare["n1"] = ["llama"]
    fleet.histories["n2"]["repeat_offender"] = {"code": "repeat_offender"}
    assert fleet.choice_for("n0").peer == "n3"
    assert fleet.choice_for("n0", exclude=["n3"]).peer == "n2"
    last = fleet.choice_for("n0", exclude=["n2", "n3"])
    assert last.peer == "n1"
    assert "a spare of the run llama" in last.findings[0].message


def test_without_a_peer_each_neighbour_has_its_reason(fleet):
    fleet.faults["n1"] = probed_fleet.SLOW
    fleet.check()
    fleet.health["n2"].append(Finding("port_down", "It is down.", "Mend it."))
    split(fleet, "n3")
    choice = fleet.choice_for("n0")
    assert choice.peer is None
    reasons = "n1 is yet to pass its nccl check again, n2 is unhealthy, n3 is of other hardware"
    assert reasons in choice.findings[0].message


def test_a_host_with_mig_is_a_peer_for_another(fleet):
    split(fleet, "n0")
    split(fleet, "n1")
    assert fleet.choice_for("n0", exclude=["n2", "n3"]).peer == "n1"


def test_only_a_pool_of_one_gets_its_peer_from_another_pool(fleet):
    fleet.variables["n0"]["gpu_pool"] = "small"
    for gpu in fleet.hardware["n1"]["gpus"]:
        gpu["name"] = "NVIDIA H100 80GB HBM3"
    assert fleet.choice_for("n0").peer == "n2"
    fleet.variables["n3"]["gpu_pool"] = "small"
    assert fleet.choice_for("n0", exclude=["n3"]).peer is None


def _slow_a_port(fleet):
    first, *others = fleet.hardware["n1"]["nics"]
    fleet.hardware["n1"]["nics"] = [{**first, "rate_gbit": first["rate_gbit"] / 2}, *others]


CHANGES = {
    **TAKEN,
    "a spare": lambda fleet: fleet.of_runs.spare.update(n1=["llama"]),
    "unhealthy": lambda fleet: fleet.health["n1"].append(Finding("xid", "It has one.", "Mend it.")),
    "a slower port": _slow_a_port,
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_peer_of_one_wave_is_none_for_the_next_if_it_has_changed(fleet, change):
    finder = fleet.finder()
    assert finder.choose(["n0"])["n0"].peer == "n1"
    CHANGES[change](fleet)
    assert finder.choose(["n0"])["n0"].peer == "n2"


def test_the_pool_is_surveyed_again_when_its_best_hosts_are_taken(fleet):
    fleet.of_runs.training["n3"] = ["llama"]
    finder = fleet.finder()
    assert finder.choose(["n0"])["n0"].peer == "n1"
    fleet.of_runs.training.clear()
    assert finder.choose(["n1"], exclude=["n0", "n2"])["n1"].peer == "n3"


DRAWBACKS = {
    "a spare": CHANGES["a spare"],
    "degraded": lambda fleet: fleet.health["n1"].append(
        Finding("xid", "It has one.", "Watch it.", "warning")
    ),
    "a repeat offender": lambda fleet: fleet.histories["n1"].update(
        repeat_offender={"code": "repeat_offender"}
    ),
}


@pytest.mark.parametrize("drawback", DRAWBACKS)
def test_a_doubtful_peer_gives_way_to_a_host_that_an_earlier_wave_repaired(fleet, drawback):
    DRAWBACKS[drawback](fleet)
    finder = fleet.finder()
    assert finder.choose(["n0"], exclude=["n2", "n3"])["n0"].peer == "n1"
    assert finder.choose(["n2"], exclude=["n3"])["n2"].peer == "n0"


DESIGNS = st.builds(
    Design, st.sampled_from("AB"), st.sampled_from([4, 8]), st.sampled_from(["IB", "Eth"])
)
CANDIDATES = st.builds(
    Candidate,
    host=st.uuids().map(str),
    design=DESIGNS,
    spare_of=st.sampled_from([(), ("run",)]),
    is_repeat_offender=st.booleans(),
    last_pass=st.sampled_from(["", "2030", "2031"]),
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(DESIGNS, st.lists(CANDIDATES, max_size=12))
def test_no_like_host_is_a_better_peer_than_the_chosen_one(design, candidates):
    alike = [each for each in candidates if best_first(design, [each])]
    chosen = next(iter(best_first(design, candidates)), None)
    assert (chosen is None) == (not alike)
    for other in alike:
        assert (other.design.model, other.design.link_layer) == (design.model, design.link_layer)
        flaws = [(bool(each.spare_of), each.is_repeat_offender) for each in (chosen, other)]
        assert flaws[0] < flaws[1] or (flaws[0] == flaws[1] and chosen.last_pass >= other.last_pass)


@pytest.mark.parametrize("fleet", ["ssh", "kubernetes"], indirect=True)
def test_a_pass_lifts_both_quarantines_and_gates_though_the_inventory_sets_none(fleet):
    fleet.faults["n0"] = probed_fleet.SLOW
    fleet.ills["n0"] = burning_fleet.ONE_BIT
    fleet.check(quarantine=True, max_quarantine_percent=50)
    fleet.burn(quarantine=True, max_quarantine_percent=50)
    assert quarantine.failed_checks(fleet.api.nodes["n0"]) == ["nccl", "burn"]
    assert fleet.prove(n0="n1")["n0"].verdicts == {"burn": "fail"}

    fleet.faults.clear()
    fleet.ills.clear()
    proof = fleet.prove(n0="n1")["n0"]
    assert passed(proof), proof.findings
    assert proof.verdicts == {"burn": "pass", "nccl": "pass"}
    assert fleet.held() == {}
    assert not fleet.api.nodes["n0"]["spec"]["unschedulable"]


@pytest.mark.parametrize("fault", [probed_fleet.SLOW, probed_fleet.HANGING, probed_fleet.WRONG_SUM])
def test_a_failure_of_the_pair_holds_only_the_suspect(fleet, fault):
    fleet.variables["all"]["gpufleet_nccl"].update(quarantine=True, max_quarantine_percent=100)
    fleet.faults["n0"] = fault
    proofs = fleet.prove(n0="n1", n2="n1")
    assert [passed(proofs["n0"]), passed(proofs["n2"])] == [False, True]
    assert "with the known-good peer n1" in str(errors(proofs["n0"].findings))
    assert fleet.jobs == [["n0", "n1"], ["n2", "n1"]]
    assert fleet.held() == {"n0": {"nccl"}}


def test_a_peer_that_fails_its_burn_is_named_and_stays_in_service(fleet):
    fleet.variables["all"]["gpufleet_burn"] = {"quarantine": True, "max_quarantine_percent": 100}
    fleet.ills["n1"] = burning_fleet.ONE_BIT
    assert "peer_in_doubt" in codes(fleet.prove(n0="n1")["n0"].findings)
    assert fleet.held() == {}


def test_a_pass_that_is_weaker_than_the_failure_is_none(fleet):
    fleet.ills["n0"] = burning_fleet.ONE_BIT
    fleet.burn(seconds=900, quarantine=True, max_quarantine_percent=50)
    fleet.ills.clear()
    proof = fleet.prove(n0="n1")["n0"]
    assert not passed(proof)
    assert "seconds: 900" in str(proof.findings)
    assert quarantine.failed_checks(fleet.api.nodes["n0"]) == ["burn"]


@pytest.mark.parametrize(
    ("spoil", "peer"),
    [
        (lambda fleet: split(fleet, "n0"), "n1"),
        (lambda fleet: None, None),
        (lambda fleet: fleet.api.others.append(pod("late", on="n1")), "n1"),
        (lambda fleet: fleet.down.add("n1"), "n1"),
    ],
    ids=["MIG", "alone", "peer became busy", "peer died"],
)
def test_skipped_or_inconclusive_is_no_pass(fleet, spoil, peer):
    spoil(fleet)
    proof = fleet.prove(n0=peer)["n0"]
    assert errors(proof.findings)
    assert "n1" not in fleet.held()


def test_a_pool_of_one_needs_no_peer_but_must_pass_alone(fleet):
    fleet.variables["n0"]["gpu_pool"] = "small"
    proof = fleet.prove(n0=None)["n0"]
    assert passed(proof)
    assert proof.verdicts == {"burn": "pass", "nccl": "inconclusive"}
    assert "nccl_no_peer" in codes(proof.findings)
    fleet.faults["n0"] = probed_fleet.WRONG_SUM
    assert not passed(fleet.prove(n0=None)["n0"])


def test_hosts_without_a_peer_prove_each_other(fleet):
    assert all(passed(proof) for proof in fleet.prove(n0=None, n1=None).values())
    assert fleet.jobs == [["n0", "n1"]]


def test_the_inventory_chooses_the_checks_but_a_failed_one_runs_again(fleet):
    fleet.faults["n3"] = probed_fleet.SLOW
    fleet.check()
    fleet.variables["n1"]["nccl_validate_rdma"] = "yes"
    for host in ("n2", "n3"):
        fleet.variables[host].update(nccl_validate_burn=False, nccl_validate_enabled="false")
    assert checks_for(fleet, fleet.api, fleet.batch) == {
        "n0": ["burn", "nccl"],
        "n1": ["burn", "rdma", "nccl"],
        "n2": [],
        "n3": ["nccl"],
    }


def test_a_bad_option_is_a_finding(fleet):
    fleet.variables["all"]["gpufleet_burn"] = {"secnds": 5}
    assert codes(errors(fleet.prove(n0="n1")["n0"].findings)) == ["bad_option"]


def test_the_rdma_check_fails_a_silent_port_and_passes_it_mended(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    wired = WiredFleet(3)

    def prove():
        return run_active_checks(wired, None, {"h0": ["rdma"]}, {"h0": "h2"}, print)["h0"]

    wired.silent.add(("h0", "mlx5_0"))
    assert not passed(prove())
    wired.silent.clear()
    assert passed(prove())
    assert {host for wave in wired.waves for host in wave} == {"h0", "h2"}


def test_a_host_needs_no_rdma_ports_if_its_peer_has_none(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    wired = WiredFleet(3)
    for host in ("h0", "h1"):
        wired.edits[host] = lambda survey: survey["health"]["hardware"].update(nics=[])

    def passes_with(peer):
        proofs = run_active_checks(wired, None, {"h0": ["rdma"]}, {"h0": peer}, print)
        return passed(proofs["h0"])

    assert passes_with("h1")
    assert not passes_with("h2")
