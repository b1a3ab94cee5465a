"""Closed Nodes at a launch, and what a placeholder tells its host."""

import os
import signal
import subprocess
import time

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import holds, kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import out_list
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import Attempt
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.files import NodeFiles
from tests.lab.processes import wait_until
from tests.support.clusters import node
from tests.support.fake_api import FakeApi
from tests.unit.supervisor import test_controller
from tests.unit.supervisor.test_controller import ON_A_CPU, codes, reconcile, store_run
from tests.unit.supervisor.test_placeholder import OPTIONS

NCCL = "gpufleet.ops/quarantine"
BURN = "gpufleet.ops/quarantine-burn"
OURS = {"gpufleet.ops/cordoned": "true"}
OUT = {"gpufleet.ops/out": "firmware", **OURS}
EVERY_OVERRIDE = ("ignore_cordons", "ignore_nccl_check", "ignore_burn_check")

fleet = test_controller.fleet


def cordoned(name, taints=(), annotations=None):
    made = node(name, taints=taints)
    made["spec"]["unschedulable"] = True
    made["metadata"]["annotations"] = annotations or {}
    return made


@pytest.mark.parametrize(
    ("closed", "overrides", "why"),
    [
        (cordoned("a"), [], "cordoned"),
        (cordoned("a"), ["ignore_cordons"], None),
        (cordoned("a", [NCCL], OURS), ["ignore_cordons", "ignore_burn_check"], "in quarantine"),
        (cordoned("a", [NCCL], OURS), ["ignore_nccl_check"], None),
        (cordoned("a", [BURN], OURS), ["ignore_burn_check"], None),
        (cordoned("a", [NCCL, BURN], OURS), ["ignore_nccl_check"], "in quarantine"),
        (cordoned("a", [NCCL]), ["ignore_nccl_check"], "cordoned"),
        (cordoned("a", [], OUT), EVERY_OVERRIDE, "out for maintenance (firmware)"),
    ],
)
def test_a_closed_node_takes_a_launch_only_with_the_option_for_it(fleet, closed, overrides, why):
    fleet.api = FakeApi(node=[closed])
    result = reconcile(fleet, check_mode=True, **ON_A_CPU | dict.fromkeys(overrides, True))
    assert result["changed"] == (why is None)
    if why:
        (finding,) = result["findings"]
        assert finding["message"] == f"The run run was not launched, as a is {why}."
        assert (finding["host"], result["failed"]) == ("a", True)


def test_a_host_that_is_out_takes_no_launch_without_kubernetes(fleet):
    identity = fleet.identity("a")
    out_list.mark_out({identity: "a"}, {identity: "firmware"})
    result = reconcile(fleet, **ON_A_CPU)
    assert (codes(result), result["status"]) == (["node_closed"], "absent")
    assert "node_maintenance" in result["msg"]


@pytest.mark.parametrize("ignore_cordons", [False, True])
def test_a_playbook_tells_at_once_of_a_cordon_under_ranks(fleet, ignore_cordons):
    store_run(fleet, "running", Attempt(1, ["a", "b"], 0))
    fleet.api = FakeApi(node=[cordoned("a"), node("b"), node("s")])
    result = reconcile(fleet, check_mode=True, ignore_cordons=ignore_cordons)
    closed = [each["host"] for each in result["findings"] if each["code"] == "node_closed"]
    assert closed == ([] if ignore_cordons else ["a"])


def test_a_closed_spare_is_a_warning(fleet):
    fleet.api = FakeApi(node=[node("a"), cordoned("s")])
    result = reconcile(fleet, check_mode=True, **ON_A_CPU | {"spares": ["s"]})
    assert (codes(result), result["changed"]) == (["node_closed"], True)


def test_nodes_that_cannot_be_read_keep_no_run_from_starting(fleet):
    fleet.api = FakeApi(node=[cordoned("a")])
    fleet.api.forbidden = [kinds.NODE]
    result = reconcile(fleet, check_mode=True, **ON_A_CPU)
    assert (codes(result), result["changed"]) == (["cordons_unseen"], True)


def test_a_placeholder_tells_of_sigterm_and_ends_only_with_the_last_hold(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    files = NodeFiles("run")
    files.hold.parent.mkdir(parents=True)
    files.hold.touch()
    os.utime(files.hold, (1, 1))
    shell, flag, script = holds.pod_spec("a", {}, "/h", OPTIONS)["containers"][0]["command"]
    script = script.replace("/holds", str(state.state_home() / "holds"))
    script = script.replace("sleep 2", f"touch {tmp_path}/up; sleep 0.05")
    with subprocess.Popen([shell, flag, script]) as pod:
        try:
            wait_until((tmp_path / "up").exists, "it does not start")
            assert files.hold_state() == {"is_held": True, "signalled_ago": None}
            pod.send_signal(signal.SIGTERM)
            wait_until(lambda: files.hold_state()["signalled_ago"] is not None, "no signal")
            time.sleep(0.1)
            assert pod.poll() is None
            files.hold.touch()
            assert files.hold_state()["signalled_ago"] is None
        finally:
            files.hold.unlink()
    assert pod.returncode == 0
