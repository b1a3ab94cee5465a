from ansible_collections.gpufleet.ops.plugins.module_utils._capacity.capacity import (
    capacity,
    read_snapshot,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report import page, terminal
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.evidence import Evidence
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.findings import findings_in
from tests.support.clusters import node
from tests.support.fake_api import FakeApi
from tests.support.options import options_of
from tests.support.reports import invented_report


def test_the_cost_comes_from_the_fleets_own_gpus_and_power():
    at_limit = invented_report(4, power="limit", cost={"currency": "CHF"})["cost"]
    drawn = invented_report(4, power="draw", cost={"currency": "CHF"})["cost"]
    assert at_limit["num_gpus"] == 32
    assert at_limit["total_monthly"] == 3522.36
    assert drawn["total_monthly"] == 1761.18
    assert at_limit["currency"] == "CHF"
    assert at_limit["stranded_monthly"] == round(3522.36 * 11 / 32, 2)
    assert invented_report(4, gpu_hour_price=2)["cost"]["stranded_monthly"] == 11 * 720 * 2


def test_the_terminal_stays_short_on_a_large_fleet():
    lines = terminal.lines(invented_report(1000))
    assert len(lines) < 30
    assert max(map(len, lines)) < 200
    assert lines[0].startswith("error node_not_ready on gpu10")


def test_a_timeline_accounts_for_all_of_a_runs_time():
    (run,) = invented_report(4)["runs"]
    spans = page.timeline(run)
    assert round(sum(span["seconds"] for span in spans)) == run["elapsed"]
    assert [span["kind"] for span in spans] == ["down", "kept", "redone", "down", "down", "kept"]


def test_a_large_matrix_keeps_the_worst_pair():
    grid = page.matrix(invented_report(1000)["nccl"])
    assert len(grid["names"]) == 24
    assert grid["names"][0] == "gpu01 to gpu42"
    assert grid["cells"][0, 0]["passed"] is False


def test_the_headline_is_the_column_of_the_sites_cooling():
    cost = invented_report(12, cost={"cooling_type": "liquid"})["cost"]
    assert cost["total_monthly"] == cost["comparison"]["liquid"]["total_monthly"] == 26857.48


def test_a_run_that_gave_up_is_said_to_have():
    report = invented_report(4)
    report["runs"][0] |= {"name": "gpt", "status": "gave_up"}
    assert any("gpt gave up, goodput" in line for line in terminal.lines(report))


def test_a_node_in_quarantine_is_not_to_be_uncordoned_by_hand():
    api = FakeApi(node=[{**node("a", {"gpu.quarantine": "nccl"}), "spec": {"unschedulable": True}}])
    options = options_of("gpu_capacity_info")
    snapshot = read_snapshot(api, options)
    labels = {"a": snapshot.nodes[0].labels}
    evidence = Evidence([], capacity(api, snapshot, options), labels, None, [], [], [])
    assert "nccl_check" in findings_in(evidence, [], [])[0].fix
