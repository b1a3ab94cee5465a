import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.recording import record_health
from tests.support.histories import DAY, HOUR
from tests.support.scripted_fleet import UNREACHABLE


def test_a_finding_is_one_event_as_it_comes_and_one_as_it_goes(site):
    card = site.machines["n0"].cards[2]
    for errors in (1, 2, 7, 0, 0):  # its message changes
        card["ecc_uncorrectable"] = errors
        site.look()

    came, went = site.history("n0")["events"]
    assert (came["code"], came["severity"]) == ("ecc_uncorrectable", "error")
    assert came["gpu"]["serial"] == card["serial"]
    assert (went["code"], went["cause"]) == ("health_cleared", "ecc_uncorrectable")
    assert came["time"] < went["time"]
    assert site.codes("n1") == []


def test_ports_cards_and_xids_each_have_their_own_events(site):
    machine = site.machines["n0"]
    for port in [nic for nic in machine.nics if nic["fabric"]][:2]:
        port["state"] = "DOWN"
    for slot in (0, 1):
        machine.cards[slot]["ecc_uncorrectable"] = 1
    machine.log_xid(0, 79)
    machine.log_xid(0, 48)
    site.look()
    site.look()
    assert sorted(site.codes("n0")) == sorted(2 * ["ecc_uncorrectable", "port_down", "xid"])
    assert site.incidents("n0") == 1


def test_a_host_that_cannot_be_read_clears_nothing(site):
    machine = site.machines["n0"]
    machine.cards[0]["ecc_uncorrectable"] = 1
    machine.log_xid(0, 48)
    site.look()

    record_health(site.fleet, {"n0": UNREACHABLE}, None)
    machine.xids = None
    machine.cards = machine.cards[1:]
    site.look()
    machine.cards = None
    site.now += 30 * DAY
    site.look()

    assert site.codes("n0") == ["ecc_uncorrectable", "xid", "driver_broken"]


@pytest.mark.parametrize(
    ("strict", "lax"),
    [
        ({"expected_gpus": 9}, {}),
        ({"expected_ports": 9}, {}),
        ({"expected_rate_gbit": 400}, {}),
        ({"xid_hours": 72}, {}),
        ({"xid_hours": 72}, {"xid_hours": 72, "ignore": ["xid"]}),
    ],
    ids=str,
)
def test_looks_with_other_options_do_not_make_a_finding_flap(site, strict, lax):
    site.machines["n0"].log_xid(0, 79, age=48 * HOUR)
    site.look("n0", **strict)
    first = site.codes("n0")
    for _ in range(3):
        site.look("n0", **lax)
        site.look("n0", **strict)
    assert first
    assert site.codes("n0") == first


def test_a_finding_of_an_option_that_was_corrected_clears_in_the_end(site):
    site.look("n0", expected_gpus=9)
    site.now += 8 * DAY
    site.look("n0")
    assert site.codes("n0") == ["gpus_missing", "health_cleared"]


def test_what_only_the_pool_shows_is_not_cleared_by_a_look_at_the_host_alone(site):
    machine = site.machines["n0"]
    machine.port["state"] = "DOWN"
    by_pool = machine.health()
    alone = {**by_pool, "findings": []}
    doubtful = {**by_pool, "findings": [{**by_pool["findings"][0], "severity": "warning"}]}
    for result in (by_pool, alone, doubtful, by_pool, alone):
        record_health(site.fleet, {"n0": result}, None)
    assert site.codes("n0") == ["port_down"]


def test_a_warning_that_turns_into_an_error_is_told_once_more(site):
    for slowdown in ("sw", "hw", "sw", "hw"):
        site.machines["n0"].cards[0]["slowdowns"] = [f"{slowdown}_thermal_slowdown"]
        site.look()
    assert [event["severity"] for event in site.history("n0")["events"]] == ["warning", "error"]


def test_only_a_look_at_a_ports_counters_clears_what_they_showed(site):
    machine = site.machines["n0"]
    port = f"{machine.port['name']}:1"
    counted = {**machine.health(), "link_counters": [{"port": port}]}
    flapped = Finding("link_flapped", f"The link of the fabric port {port} went down.", "Reseat.")
    record_health(site.fleet, {"n0": {**counted, "findings": [flapped.as_dict()]}}, None)
    site.look()
    assert site.codes("n0") == ["link_flapped"]
    record_health(site.fleet, {"n0": counted}, None)
    assert site.codes("n0") == ["link_flapped", "health_cleared"]


def test_a_user_who_has_not_seen_a_flap_does_not_clear_it(site):
    machine = site.machines["n0"]
    port = f"{machine.port['name']}:1"
    as_root = {**machine.health(), "link_counters": [{"port": port}], "uid": 0}
    flapped = Finding("link_flapped", f"The link of the fabric port {port} went down.", "Reseat.")
    as_user = {**as_root, "uid": 1000, "findings": [flapped.as_dict()]}
    for result in [as_user, as_root] * 3:
        record_health(site.fleet, {"n0": result}, None)
    assert site.codes("n0") == ["link_flapped"]


def test_a_pass_is_an_event_only_after_a_failure(site):
    for verdict in ("pass", "fail", "skipped", "inconclusive", "pass", "pass"):
        site.check("rdma", verdict, "n0")
    assert site.codes("n0") == ["rdma_failed", "rdma_passed"]
    assert site.history("n0")["last_checks"]["rdma"]["verdict"] == "pass"
    assert site.history("n1")["last_checks"] == {}
