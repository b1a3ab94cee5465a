"""Our functions run on a host without Ansible's library, and end as a module would."""

import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
from collections import defaultdict
from unittest import mock

import pytest
from ansible import constants, context
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.vars.manager import VariableManager

from ansible_collections.gpufleet.ops.plugins.module_utils._common import calls
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import request
from ansible_collections.gpufleet.ops.plugins.module_utils._repair import reboot
from ansible_collections.gpufleet.ops.plugins.modules._call import STARTED
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible import served
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.call_action import (
    CallAction,
    as_call,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.forks import fleet_forks
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.running_task import RunningTask
from tests.lab.paths import CHECKOUT

HOSTS = ["a", "b", "c"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """By task, then by host."""
    folder = tmp_path_factory.mktemp("calls")
    (folder / "action_plugins").mkdir()
    shutil.copy(CHECKOUT / "tests/support/asking_action.py", folder / "action_plugins/asking.py")
    (folder / "json.py").write_text("raise SystemExit('imported from the working folder')")
    paths = {"sysfs_root": "$PLACE/sys", "nvme_paths": ["~/nvme"], "nvidia_smi": "~/none"}
    once = {"run_once": True, "ignore_errors": True}
    tasks = [
        {"name": "fleet", "asking": {}},
        {
            "name": "paths",
            "gpufleet.ops.gpu_health_info": paths,
            "environment": {"HOME": "/theirs", "PLACE": "/there"},
            **once,
        },
        {"name": "bad option", "gpufleet.ops.gpu_facts": {"timeout": "soon"}, **once},
    ]
    play = {"hosts": "all", "gather_facts": False, "tasks": tasks}
    play["vars"] = {"ansible_interpreter_python_fallback": [sys.executable]}
    (folder / "play.yml").write_text(json.dumps([play]))
    variables = {
        "RECORD_TO": str(folder / "record"),
        "ANSIBLE_CALLBACK_PLUGINS": str(CHECKOUT / "tests/support/callbacks"),
        "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / ".collections"),
        "ANSIBLE_HOME": str(folder),
        "ANSIBLE_PIPELINING": "true",
        "XDG_STATE_HOME": str(folder),
    }
    flags = [f"--inventory={','.join(HOSTS)}", "--forks=2", "--connection=local"]
    done = subprocess.run(
        [sys.executable, "-m", "ansible", "playbook", folder / "play.yml", *flags],
        cwd=folder / "action_plugins",
        env=os.environ | variables,
        input="",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "DEPRECATION" not in done.stderr
    by_task = defaultdict(dict)
    for line in (folder / "record").read_text().splitlines():
        record = json.loads(line)
        by_task[record["task"]][record["host"]] = record["result"]
    return by_task


def test_each_host_gets_its_own_request(results):
    for host in HOSTS:
        assert f"no run named of-{host} " in results["fleet"][host]["said"]


def test_the_controller_answers_for_itself_without_a_play(results):
    assert results["fleet"]["a"]["boot_id"] == reboot.read_boot()["boot_id"]


def test_a_fleet_task_keeps_the_interpreter_that_it_discovered(results):
    for host in HOSTS:
        facts = results["fleet"][host]["ansible_facts"]
        assert facts == {"discovered_interpreter_python": sys.executable}


def test_paths_are_expanded_on_the_host(results):
    options = results["paths"]["a"]["options"]
    assert (options["sysfs_root"], options["nvme_paths"]) == ("/there/sys", ["/theirs/nvme"])


def test_a_report_of_faults_fails_nothing_and_shows_nothing_of_the_call(results):
    result = results["paths"]["a"]
    assert (result["outcome"], result["health"]) == ("ok", "unhealthy")
    assert not {calls.OTHERS, "replied"} & result.keys()


def test_a_bad_option_is_a_finding(results):
    (finding,) = results["bad option"]["a"]["findings"]
    assert (finding["code"], finding["host"]) == ("bad_option", "a")
    assert "_Ansible" not in finding["message"]


def test_a_call_beside_the_first_can_neither_fail_nor_hang_it(capsys, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(reboot, "hang", over.wait, raising=False)
    monkeypatch.setattr(reboot, "garble", lambda: {"name": "\udcff"}, raising=False)
    works = as_call(request(reboot.read_boot))
    others = {
        "works": works,
        "raises": {**works, "arguments": {"no_such_argument": 1}},
        "garbles": {**works, "function": "garble"},
        "hangs": {**works, "function": "hang"},
    }
    with mock.patch.object(os, "_exit") as exit_at_once:
        calls.main(calls.encoded({"first": works, "others": others, "patience": 0.5}))
    over.set()

    result = json.loads(capsys.readouterr().out)
    assert result["boot_id"] == result[calls.OTHERS]["works"]["boot_id"]
    assert "no_such_argument" in result[calls.OTHERS]["raises"]["msg"]
    assert result[calls.OTHERS]["garbles"]["failed"]
    assert "hangs" not in result[calls.OTHERS]
    exit_at_once.assert_called_once_with(0)


@pytest.mark.parametrize(
    ("result", "sendings"),
    [
        ({"changed": True}, 1),
        ({"failed": True, "msg": "TypeError"}, 1),
        ({"failed": True, "module_stdout": f"Welcome\n{STARTED}\n", "module_stderr": "Killed"}, 1),
        ({"failed": True, "module_stdout": "", "module_stderr": "sudo: you must have a tty"}, 2),
    ],
)
def test_only_a_call_that_never_started_is_sent_again(result, sendings):
    action = mock.MagicMock(**{"_execute.return_value": result})
    action._connection.get_option.return_value = uuid.uuid4().hex  # a host of its own
    CallAction._send(action, {}, {})
    assert action._execute.call_count == sendings


@pytest.mark.parametrize("stream", ["module_stderr", "module_stdout"])  # a terminal has one
def test_a_python_that_cannot_parse_the_call_is_named_as_the_cause(stream):
    said = "SyntaxError: future feature annotations is not defined"
    action = mock.MagicMock(**{"_send.return_value": {"failed": True, stream: said}})
    one_call = {"first": as_call(request(reboot.read_boot)), "others": {}, "patience": 0}
    result = CallAction.call(action, one_call, {})
    assert result["failed"]
    assert "3.9 or later is needed" in result["msg"]


@pytest.mark.parametrize(
    ("extra_vars", "host_vars", "overrides"),
    [
        ({}, {"ansible_become": True}, False),
        ({"ansible_become": "False"}, {}, False),
        ({"ansible_become": "true"}, {}, True),
        ({"ansible_become": "{{ as_root }}"}, {}, True),
        ({"ansible_connection": "ssh"}, {}, True),
        ({}, {"ansible_connection": "ssh"}, True),
    ],
)
def test_a_worker_answers_only_for_a_localhost_that_is_itself(extra_vars, host_vars, overrides):
    inventory = InventoryManager(DataLoader(), parse=False)
    inventory.get_host("localhost").vars.update(host_vars)
    manager = VariableManager(DataLoader(), inventory)
    manager._extra_vars = extra_vars
    action = mock.MagicMock(**{"_task.get_variable_manager.return_value": manager})
    assert RunningTask(action).overrides_localhost == overrides


def test_check_mode_sends_no_reboot():
    options = request(reboot.reboot_from, boot_id="old").as_options()
    assert served.call_for("gpufleet.ops._repair_node", options, check_mode=True) is None
    assert served.call_for("gpufleet.ops._repair_node", options, check_mode=False)


def test_every_module_that_serves_requests_is_routed_to_the_action():
    routing = (CHECKOUT / "meta/runtime.yml").read_text()
    for path in CHECKOUT.glob("plugins/modules/_*.py"):
        if "serve(" in path.read_text():
            assert served.serves_requests(f"gpufleet.ops.{path.stem}")
            assert f"{path.stem}:\n      action_plugin: gpufleet.ops._served" in routing


@pytest.mark.parametrize(
    ("words", "parsed", "configured", "expected"),
    [
        ([], 5, (5, "default"), 10),
        (["--force-handlers", "--flush-cache"], 5, (5, "default"), 10),
        (["-f", "5"], 5, (5, "default"), 5),
        (["--forks=5"], 5, (5, "default"), 5),
        ([], 5, (5, "ansible.cfg"), 5),
        (["-f50"], 50, (2, "ansible.cfg"), 50),
    ],
)
def test_a_users_forks_are_respected(monkeypatch, words, parsed, configured, expected):
    monkeypatch.setattr(sys, "argv", ["ansible-playbook", *words])
    monkeypatch.setattr(context, "CLIARGS", {"forks": parsed})
    monkeypatch.setattr(constants.config, "get_config_value_and_origin", lambda _name: configured)
    assert fleet_forks() == expected
