"""The real agent and keeper, through a Link to a local shell. A shell script plays torchrun."""

import asyncio
import gc
import json
import sys
import uuid
from contextlib import asynccontextmanager

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._common.shapes import checked
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import protocol
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import Journal
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.files import NodeFiles
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.nodes import Nodes
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.bundle import bundle
from tests.support.folders import in_loop
from tests.support.options import options_of

Calls = protocol.AgentCalls

ONE_RANK = 'echo "step 7 loss 0.5"; LOCAL_RANK=0 sleep 60 & wait $!'


@pytest.fixture(scope="module")
def program():
    return bundle("_supervisor.main", "_supervisor.node.server")


@pytest.fixture
def settings(tmp_path, monkeypatch, program):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    options = options_of(
        "supervised_run", name="run", command=["x"], torchrun="sh", observe=False, standby=False
    )
    # With exec, the agent ends when its link kills the shell, as it would with ssh.
    route = {"command": ["sh", "-c"], "python": ["exec", sys.executable], "address": None}
    health = options_of("gpu_health_info", sysfs_root=str(tmp_path), nvidia_smi="/nowhere")
    return {**options, "bundle": program, "routes": {"a": route}, "health": {"a": health}}


class Node:
    def __init__(self, nodes, run_id):
        self.nodes = nodes
        self.attempt_id = f"{run_id}-1"

    async def ask(self, method, **arguments):
        return await self.nodes.ask("a", protocol.call_to(method, **arguments))

    async def launch(self, script):
        note = protocol.RunNote(
            identity={},
            hosts=["a"],
            started=0,
            launch=1,
            code=None,
            datasets={},
            checkpoint_folder=None,
        )
        command = ["sh", "-c", script, "--node_rank=3"]
        attempt = {"attempt_id": self.attempt_id, "job": self.nodes.job}
        return await self.ask(Calls.launch, command=command, env={}, note=note, **attempt)

    async def report_with(self, key, value):
        attempt = {"attempt_id": self.attempt_id, "job": self.nodes.job}
        for _ in range(300):
            report = await self.ask(Calls.watch, seconds=0.1, under_way=False, **attempt)
            if report[key] == value:
                return report
        raise AssertionError(report)


@asynccontextmanager
async def node_of(settings):
    run_id = uuid.uuid4().hex[:8]
    async with Nodes(settings, Journal("run", run_id, {})) as nodes:
        node = Node(nodes, run_id)
        try:
            yield node
        finally:
            await node.ask(Calls.clear, attempt_id=node.attempt_id, patience=10)


@in_loop
async def test_an_attempt_is_launched_once_and_its_end_is_reported(settings, tmp_path):
    script = f"echo >> {tmp_path}/launches; echo 'CUDA out of memory.'; exit 3"
    async with node_of(settings) as node:
        assert await node.launch(script) == await node.launch(script)
        report = await node.report_with("running", False)
    assert list(report) == list(protocol.Report.__annotations__)
    assert (report["exit_code"], report["cause"]) == (3, "cuda_oom")
    assert (tmp_path / "launches").read_text() == "\n"


@in_loop
async def test_an_attempt_outlives_its_agent_and_ends_when_it_is_cleared(settings):
    async with node_of(settings) as node:
        await node.launch(ONE_RANK)
        await node.nodes.close()
        assert (await node.report_with("step", 7))["running"]
        recalled = checked(await node.ask(Calls.recall), protocol.Recalled)
        assert (recalled["running"], recalled["node_rank"]) == (True, 3)
        await node.ask(Calls.clear, attempt_id=node.attempt_id, patience=10)
        assert (await node.report_with("running", False))["exit_code"] != 0


@in_loop
async def test_a_survey_tells_of_a_run_that_was_released_as_finished(settings, tmp_path):
    async with node_of(settings) as node:
        await node.launch("true")
        await node.report_with("exit_code", 0)
        await node.ask(Calls.release, finished=True, patience=10)
        survey = await node.nodes.survey("a", [str(tmp_path), "/nowhere"], probe_cuda=False)
    checked(survey, protocol.Survey)
    assert (survey["finished"], survey["succeeded"]) == (True, True)
    assert survey["inputs"] == [str(tmp_path)]


@pytest.mark.parametrize("damage", ["{", json.dumps({"format": 1, "id": 7})])
@in_loop
async def test_a_damaged_record_ends_no_attempt_and_is_put_back(settings, damage):
    files = NodeFiles("run")
    async with node_of(settings) as node:
        await node.launch(ONE_RANK)
        files.attempt.write_text(damage)
        await node.nodes.close()  # the next agent has to claim the node too
        assert (await node.report_with("step", 7))["running"]
        async with asyncio.timeout(20):
            while not files.latest_if_readable():
                await asyncio.sleep(0.02)
        assert files.latest()["id"] == node.attempt_id


@in_loop
async def test_a_fault_on_the_node_arrives_as_its_finding(settings):
    async with node_of({**settings, "chdir": "/nowhere"}) as node:
        with pytest.raises(FleetError) as raised:
            await node.nodes.survey("a", [], probe_cuda=False)
    assert raised.value.finding.code == "chdir_missing"
    assert raised.value.finding.message == "On a: There is no folder /nowhere."


@in_loop
async def test_a_login_that_fails_is_a_lost_node_with_its_last_words(settings):
    settings["routes"]["a"]["command"] = ["sh", "-c", "echo Welcome; echo Permission denied >&2"]
    async with Nodes(settings, Journal("run", "", {})) as nodes:
        with pytest.raises(FleetError) as raised:
            await nodes.greet("a")
    assert raised.value.finding.message == "a does not answer: Permission denied"


@in_loop
async def test_an_agent_that_starts_slowly_is_waited_for_while_it_gets_on(settings):
    slow_network = (
        "import os, time\nwhile piece := os.read(0, 32768): os.write(1, piece); time.sleep(0.25)"
    )
    route = settings["routes"]["a"]
    route["command"] = ["sh", "-c", '"$0" -c "$1" | sh -c "$2"', sys.executable, slow_network]
    settings["node_timeout"] = 2
    assert len(settings["bundle"]) / 32768 * 0.25 > settings["node_timeout"]
    async with Nodes(settings, Journal("run", "id", {})) as nodes:
        assert (await nodes.ask("a", protocol.call_to(Calls.recall)))["record"] == {}


@in_loop
async def test_an_agent_that_always_dies_as_it_starts_is_given_up(settings):
    settings.update(bundle="", node_timeout=1.5)
    async with Nodes(settings, Journal("run", "id", {})) as nodes:
        with pytest.raises(FleetError, match="does not answer"):
            await nodes.ask("a", protocol.call_to(Calls.greet))


@in_loop
async def test_a_login_that_hangs_leaves_no_error_for_the_log(settings, caplog):
    settings["routes"]["a"]["command"] = ["sh", "-c", "exec sleep 60"]
    settings["node_timeout"] = 0.1
    async with Nodes(settings, Journal("run", "id", {})) as nodes:
        with pytest.raises(FleetError, match="silent"):
            await nodes.greet("a")
    await asyncio.sleep(0.05)
    gc.collect()
    assert "never retrieved" not in caplog.text


@in_loop
async def test_bytecode_is_kept_and_mended_but_not_written_in_check_mode(settings, tmp_path):
    async def greet(check_mode=False):
        async with Nodes(settings, Journal("run", "id", {}), check_mode=check_mode) as nodes:
            await nodes.greet("a")
        return {path: path.stat().st_ino for path in tmp_path.glob("gpufleet/compiled/*")}

    assert await greet(check_mode=True) == {}
    first = await greet()
    torn = min(first)
    torn.write_bytes(torn.read_bytes()[:-1])
    second = await greet()
    assert [path for path in first if first[path] != second[path]] == [torn]
