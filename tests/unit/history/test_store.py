import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    Finding,
    FleetError,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._history import folder, store
from ansible_collections.gpufleet.ops.plugins.module_utils._history.node import MOST_EVENTS
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import ApiError
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.status import Status
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history import reading, recording, tasks
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.calls import STORE_MODULE
from tests.support.fake_api import FakeApi
from tests.support.histories import Machine
from tests.support.options import options_of
from tests.support.scripted_fleet import served


def files():
    return {path: path.stat().st_ino for path in folder.history_folder().rglob("*.*")}


def file_of(host, kind):
    text = f'"host": "{host}"' if kind == "machines" else f'"{host} {host}"'
    (path,) = [p for p in folder.history_folder().glob(f"{kind}/*.json") if text in p.read_text()]
    return path


def info(site, **options):
    return tasks.node_history_info(options_of("node_history_info", **options), site.fleet)


def codes(findings):
    return [finding.code for finding in findings]


class RefusingApi(FakeApi):
    status = None  # None for a server that is away

    def create(self, kind, manifest):
        if self.status is None:
            raise FleetError("api_unreachable", "It is away.", "Wait.")
        raise ApiError(Finding("api_forbidden", "No.", "Ask."), Status.parse(self.status, ""))


def test_the_same_look_again_writes_nothing_anywhere(site):
    site.api = FakeApi()
    site.machines["n0"].port["state"] = "DOWN"
    site.look()
    before = files()
    site.look()
    assert files() == before
    assert len(site.api.writes) == 1


def test_a_flood_stays_bounded_and_washes_no_incident_away(site):
    for _ in range(3):
        site.flap("n0")
    flood = [{"code": "run_moved", "message": "x" * 10_000}] * (2 * MOST_EVENTS)
    recording.record(site.fleet, {"n0": flood}, None)
    assert len(site.codes("n0")) == MOST_EVENTS
    assert site.incidents("n0") == 3
    assert sum(path.stat().st_size for path in files()) < 200_000


def test_machines_and_hosts_that_have_left_are_dropped_in_the_end(site, monkeypatch):
    monkeypatch.setattr(folder, "MOST_MACHINES_AWAY", 2)
    monkeypatch.setattr(folder, "MOST_HOSTS", 4)
    for number in range(10):
        site.machines[f"new{number}"] = Machine(str(number))
        site.look(f"new{number}")
    assert len(files()) == 4 + 4 + 2


def test_writers_at_once_lose_nothing_and_a_key_is_stored_once(site):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: site.crash("n0", key=str(number // 2)), range(60)))
    assert site.codes("n0") == ["attempt_ended"] * 30


def test_a_damaged_machine_file_is_kept_and_costs_no_other_host_anything(site):
    site.flap("n0")
    site.flap("n1")
    path = file_of("n0", "machines")
    path.write_text('{"format": 1, "eve')

    assert [each["code"] for each in info(site)["n0"]["findings"]] == ["state_unreadable"]
    assert info(site)["n1"]["findings"] == []
    assert codes(site.look()) == ["state_unreadable"]
    assert site.look() == []
    assert path.with_suffix(".damaged").read_text() == '{"format": 1, "eve'
    assert site.incidents("n1") == 1


def test_a_damaged_host_file_loses_no_event(site):
    site.flap("n0")
    file_of("n0", "hosts").write_bytes(b"\xff")
    site.look()
    assert site.incidents("n0") == 1


def test_the_file_of_a_later_release_is_left_alone(site):
    path = file_of("n0", "machines")
    later = json.dumps({"format": 99})
    path.write_text(later)
    site.machines["n1"].port["state"] = "DOWN"

    assert codes(site.look()) == codes(site.crash("n0")) == ["history_not_recorded"]
    assert path.read_text() == later
    assert info(site)["n0"]["failed"]
    assert info(site)["n1"]["incidents"] == 1
    with pytest.raises(FleetError, match="later release"):
        site.history("n0")


def test_a_store_that_cannot_be_written_only_warns(site, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert codes(site.look()) == codes(site.crash("n0")) == ["history_not_recorded"]


def test_the_controllers_store_needs_no_module_so_become_cannot_move_it(site):
    site.machines["n0"].port["state"] = "DOWN"
    site.look()
    assert site.codes("n0") == ["port_down"]
    assert site.fleet.calls == []


def test_an_orchestrator_is_asked_once_for_the_fleet_and_may_be_down(site):
    site.fleet.groups["orchestrator"] = ["head"]
    site.fleet.modules[STORE_MODULE] = lambda _host, asked: served(asked, *store.SERVED)
    site.machines["n0"].port["state"] = "DOWN"
    site.look()
    assert site.fleet.calls == [(STORE_MODULE, "head")]
    assert site.codes("n0") == ["port_down"]

    site.fleet.down.add("head")
    (warning,) = site.look()
    assert (warning.code, warning.severity) == ("history_not_recorded", "warning")
    with pytest.raises(FleetError, match="head cannot be reached"):
        site.history("n0")


def test_what_a_supervisor_stored_is_published_at_the_next_visit_that_gets_through(site):
    site.fleet.variables["n0"] = {"k8s_node_name": "node-0"}
    site.crash("n0")
    site.api = RefusingApi()
    assert codes(site.look()) == ["events_not_written"]

    site.api = FakeApi()
    site.look()
    site.look()
    (event,) = site.api.objects.values()
    assert event["involvedObject"] == {"kind": "Node", "name": "node-0", "uid": "node-0"}
    assert (event["reason"], event["type"]) == ("AttemptEnded", "Warning")
    assert len(site.api.writes) == 1


def test_no_right_to_write_events_is_one_warning(site):
    site.api = RefusingApi()
    site.api.status = 403
    for host in site.machines:
        site.crash(host)
    assert codes(site.look()) == ["events_not_written"]
    assert site.look() == []


def test_the_module_gives_the_latest_events_and_the_finding(site):
    site.flap("n0")
    result = info(site, latest=1, repeat_incidents=1)["n0"]
    assert [event["code"] for event in result["events"]] == ["health_cleared"]
    assert "health_cleared: No longer found: The fabric port" in result["timeline"][0]
    assert result["summary"] == "A repeat offender: 1 incident in 30 days."
    assert [finding["code"] for finding in result["findings"]] == ["repeat_offender"]


@pytest.mark.parametrize("wrong", [{"latest": -1}, {"repeat_incidents": 0}, {"repeat_days": 0}])
def test_a_senseless_option_is_refused_by_name(site, wrong):
    with pytest.raises(FleetError, match=next(iter(wrong))):
        info(site, **wrong)


def test_check_mode_records_nothing(site):
    site.machines["n0"].port["state"] = "DOWN"
    site.fleet.variables["n0"] = {"checked": site.machines["n0"].health()}
    options = options_of("_record_health", health_from="checked")
    tasks.record_registered_health(options, site.fleet, check_mode=True)
    assert site.codes("n0") == []
    tasks.record_registered_health(options, site.fleet, check_mode=False)
    assert site.codes("n0") == ["port_down"]


def test_forgetting_spares_other_hosts_and_leaves_nothing_after_the_last(site):
    site.flap("n0")
    site.flap("n1")
    assert reading.forget(site.fleet, ["n0"], check_mode=True).reply["hosts"] == ["n0"]
    assert site.incidents("n0") == 1
    reading.forget(site.fleet, ["n0"], check_mode=False)
    assert (site.incidents("n0"), site.incidents("n1")) == (0, 1)
    reading.forget(site.fleet, site.machines, check_mode=False)
    assert not folder.history_folder().exists()
    assert reading.forget(site.fleet, site.machines, check_mode=False).reply["hosts"] == []
