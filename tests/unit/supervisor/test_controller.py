"""supervised_run and supervised_run_info on the controller, with no run launched."""

import base64
import json
import sys
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    Finding,
    FleetError,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import REPLIED, outcome
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import (
    control,
    placeholder,
    status,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
    identity_of,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import log_tail
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.orchestrator import (
    CONTROL_MODULE,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.overview import run_info
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.run import Run
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.settings import settings_of
from tests.support import dra
from tests.support.fake_api import FakeApi
from tests.support.hosts import write_tree
from tests.support.options import options_of, refusal
from tests.support.scripted_fleet import ScriptedFleet, served

DECLARED = {"name": "run", "hosts": ["a", "b"], "command": ["train.py"]}
# What the preflight passes, wherever the tests run.
ON_A_CPU = {
    "hosts": ["a"],
    "torchrun": "true",
    "nproc_per_node": 1,
    "spares": [],
    "ignore_preflight": ["controller_short_lived", "logind_kills", "logind_removes_ipc"],
}
FUNCTIONS = (control.start, control.stop, status.info, status.all_runs, log_tail.tail)


@pytest.fixture
def fleet(monkeypatch, tmp_path):
    """Its orchestrator is the real one, in this process."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    def run_control(host, options):
        return served(options, *FUNCTIONS) | {"invocation": {"module_args": {}}}

    made = ScriptedFleet("abs", {CONTROL_MODULE: run_control}, groups={"gpu_spares": ["s"]})
    # With exec, an agent ends when its link kills the shell, as it would with ssh.
    route = {"command": ["sh", "-c"], "python": ["exec", sys.executable], "address": None}
    made.route_to = lambda _host: route
    return made


def script_orchestrator(fleet, *replies):
    """It gives these replies in turn. Returns the list of the arguments that it is sent."""
    remaining = list(replies)
    sent = []

    def run_control(host, options):
        _function, arguments = json.loads(base64.b64decode(options["request"]))
        sent.append(arguments)
        reply = {"changed": False, "findings": [], REPLIED: True} | remaining.pop(0)
        return outcome(lambda: reply)

    fleet.modules[CONTROL_MODULE] = run_control
    return sent


def reconcile(fleet, say=print, check_mode=False, **given):
    options = options_of("supervised_run", **DECLARED | given)
    return Run(options, fleet, say, check_mode=check_mode).reconcile()


def info(fleet, **given):
    return run_info(options_of("supervised_run_info", **given), fleet)


def store_run(fleet, run_status, *attempts, **fields):
    """Writes the journal of the declared run, and returns what the orchestrator tells of it."""
    settings = settings_of(options_of("supervised_run", **DECLARED), fleet)
    identity = identity_of("id", settings)
    folder = RunFolder("run")
    folder.create()
    folder.write(Journal("run", "id", identity, run_status, attempts=list(attempts), **fields))
    return status.info("run")["run"]


def codes(result):
    return [finding["code"] for finding in result["findings"]]


def test_check_mode_launches_nothing_and_leaves_nothing(fleet, tmp_path):
    code = write_tree(tmp_path / "code", {"train.py": ""})
    result = reconcile(fleet, check_mode=True, code=str(code), checkpoint_dir="out", **ON_A_CPU)
    assert result == {
        "changed": True,
        "name": "run",
        "status": "absent",
        "attempts": [],
        "findings": [],
        "diff": {"before": {"run": "absent"}, "after": {"run": "running"}},
    }
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("given", "code", "fails"),
    [
        ({"torchrun": "/nowhere/torchrun"}, "torchrun_missing", True),
        ({"torchrun": "false", "require_cuda": True}, "cuda_missing", True),
        ({"inputs": ["/to/be/staged"]}, "data_missing", False),
        ({"chdir": "/to/be/staged"}, "chdir_missing", False),
    ],
)
def test_check_mode_fails_on_what_no_earlier_task_would_mend(fleet, given, code, fails):
    result = reconcile(fleet, check_mode=True, **ON_A_CPU | given)
    assert set(codes(result)) == {code}
    assert (result.get("failed", False), result["changed"]) == (fails, not fails)


def test_a_claim_keeps_a_run_off_a_host_and_off_a_spare(fleet):
    claims = [dra.claim(node, node, ["gpu-0"], [f"on-{node}"]) for node in "bs"]
    fleet.api = FakeApi(resource_claim=claims)
    result = reconcile(fleet, check_mode=True, **ON_A_CPU | {"hosts": ["a", "b"], "spares": ["s"]})
    found = [(each["code"], each["host"]) for each in result["findings"]]
    assert found == [("gpus_busy", "b"), ("spare_unfit", "s")]
    assert "pod default/on-b" in result["msg"]


def test_a_run_is_told_that_no_placeholder_holds_what_dra_gives_out(fleet, monkeypatch):
    monkeypatch.setattr(placeholder, "hold", lambda *_: (False, []))
    fleet.api = FakeApi(resource_slice=[dra.resource_slice(node, dra.gpus()) for node in "bx"])
    script_orchestrator(fleet, {"run": store_run(fleet, "running"), "holds": {"a": "/", "b": "/"}})
    (finding,) = reconcile(fleet)["findings"]
    assert finding["message"].startswith("DRA may give away the GPUs of b,")


@pytest.mark.parametrize(
    ("observed", "is_supervised", "idle", "rate"),
    [(True, True, 1, 4), (True, True, 10, 0), (False, True, 10, 4), (True, False, 1, None)],
)
def test_a_run_that_has_frozen_shows_no_rate(
    fleet, monkeypatch, observed, is_supervised, idle, rate
):
    monkeypatch.setattr(RunFolder, "is_supervised", lambda _: is_supervised)
    now = 1000
    monkeypatch.setattr(status, "time", SimpleNamespace(time=lambda: now))
    attempt = Attempt(1, ["a"], 0, observed=observed, steps_per_second=4, last_progress=now - idle)
    assert store_run(fleet, "running", attempt)["steps_per_second"] == rate


def test_a_run_is_withheld_while_a_limit_leaves_out_a_host(fleet):
    fleet.batch = ["a"]
    result = reconcile(fleet, wait=True)
    assert (result["changed"], result["status"]) == (False, "absent")
    assert codes(result) == ["run_withheld"]
    assert "failed" not in result


@pytest.mark.parametrize("state", ["started", "stopped"])
def test_a_run_that_is_done_is_left_alone(fleet, state):
    summary = store_run(fleet, "done", Attempt(1, ["a", "b"], 0, 9, "none"))
    result = reconcile(fleet, state=state)
    assert not result.pop("diff", None)
    assert result == summary | {"changed": False, "findings": []}


def test_a_run_that_gave_up_fails_the_task_and_blames_no_orchestrator(fleet):
    store_run(fleet, "gave_up", reason="It crashed.")
    result = reconcile(fleet)
    assert (result["failed"], result["exit_code"]) == (True, 3)
    assert "It crashed." in result["msg"]
    assert [(each["code"], each["host"]) for each in result["findings"]] == [("run_gave_up", None)]


def test_a_running_run_is_not_replaced_unasked(fleet):
    store_run(fleet, "running")
    result = reconcile(fleet, command=["other.py"])
    assert (result["failed"], result["changed"]) == (True, False)
    assert "run_differs" in codes(result)
    assert reconcile(fleet, check_mode=True, command=["other.py"], restart=True, **ON_A_CPU)[
        "changed"
    ]


def test_an_orchestrator_that_is_down_is_named(fleet):
    fleet.groups["orchestrator"] = ["s"]
    fleet.down.add("s")
    for result in (reconcile(fleet, wait=True), info(fleet), info(fleet, name="run")):
        assert result["failed"]
        assert [(each["code"], each["host"]) for each in result["findings"]] == [
            ("unreachable", "s")
        ]


def test_code_and_routes_are_sent_only_when_asked_for(fleet, tmp_path):
    code = write_tree(tmp_path / "code", {"train.py": ""})
    running = store_run(fleet, "running")
    sent = script_orchestrator(
        fleet,
        {"needs": {"code": True, "hosts": ["s", "gone"]}},
        {"run": running, "changed": True, "holds": {"a": "/holds"}},
    )
    result = reconcile(fleet, code=str(code), spares=[])
    first, second = sent
    assert first["request"]["code_archive"] is None
    assert second["request"]["code_archive"]["digest"] == second["settings"]["code"]
    assert list(second["settings"]["routes"]) == ["a", "b", "s"]
    assert result == running | {"changed": True, "findings": []}


def test_a_stop_without_a_supervisor_knows_where_to_copy_the_last_save(fleet):
    sent = script_orchestrator(fleet, {"needs": {"code": False, "hosts": []}}, {"status": "absent"})
    reconcile(fleet, state="stopped", hosts=None, command=None)
    settings = sent[1]["settings"]
    assert sorted(settings["routes"]) == ["a", "b", "s"]
    assert settings["usable_spares"] == ["s"]


def test_waiting_tells_of_each_attempt_and_keeps_the_preflights_warnings(fleet):
    crashed = Attempt(1, ["a", "b"], 0, 5, "cuda_oom", "b", last_step=40)
    warning = Finding("spare_unfit", "It is full.", "Empty it.", "warning", "s")
    waiting = Finding("run_waiting", "It waits for b.", "Bring it back.", "warning")
    script_orchestrator(
        fleet,
        {"run": store_run(fleet, "running"), "changed": True, "findings": [warning, waiting]},
        {"run": store_run(fleet, "running", crashed, Attempt(2, ["a", "b"], 6))},
        {"run": store_run(fleet, "done", crashed, Attempt(2, ["a", "b"], 6, 9, "none"))},
    )
    said = []
    result = reconcile(fleet, said.append, wait=True)
    assert said == [
        "It waits for b.",
        "run: attempt 1 ended, cuda_oom on b; resuming",
        "run: attempt 2 is running, last step 40",
    ]
    assert (result["status"], result["changed"], codes(result)) == ("done", True, ["spare_unfit"])


def test_a_cluster_that_is_down_keeps_no_run_from_being_stopped(fleet):
    class DownApi:
        def each(self, *_arguments, **_filters):
            raise FleetError("kube_unreachable", "It does not answer.", "Start it.")

    fleet.api = DownApi()
    store_run(fleet, "stopped")
    result = reconcile(fleet, state="stopped")
    assert codes(result) == ["gpus_not_held"]
    assert "failed" not in result


def test_all_runs_are_listed_though_one_is_damaged(fleet):
    summary = store_run(fleet, "done")
    damaged = RunFolder("damaged")
    damaged.create()
    damaged.journal_file.write_text('{"format": 2}')
    result = info(fleet)
    assert set(result) == {"changed", "findings", "runs", "lines"}
    assert result["runs"] == [summary | {"changed": False, "findings": []}]
    assert result["lines"][1].split()[:2] == ["run", "done"]
    assert codes(result) == ["state_unreadable"]


def test_an_unknown_run_is_an_error_of_no_host(fleet):
    result = info(fleet, name="other")
    assert result["failed"]
    assert [(each["code"], each["host"]) for each in result["findings"]] == [("run_unknown", None)]


def test_a_log_is_rank_0s_by_default_and_a_silent_host_is_a_warning(fleet, tmp_path):
    write_tree(tmp_path, {"a.log": "one\ntwo\n", "b.log": "three\n"})
    logs = {"a": str(tmp_path / "a.log"), "b": str(tmp_path / "b.log")}
    store_run(fleet, "done", Attempt(1, ["a", "b"], 0, 9, "none", logs=logs))
    assert "log" not in info(fleet, name="run")
    assert info(fleet, name="run", log_lines=1)["log"] == "two"
    assert info(fleet, name="run", host="b")["log"] == "three"
    assert "has no log" in refusal(info, fleet, name="run", host="s").message

    fleet.down.add("a")
    result = info(fleet, name="run", log_lines=1)
    assert (result["log"], codes(result), "failed" in result) == ("", ["unreachable"], False)
