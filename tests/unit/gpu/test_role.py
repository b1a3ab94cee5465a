"""The role gpu_node in a real play, with its modules replaced by one scripted action."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.ops.plugins.filter.fleet_health import fleet_health
from ansible_collections.gpufleet.ops.plugins.filter.why_unfit import why_unfit
from tests.lab.hardware import make_host
from tests.lab.paths import CHECKOUT
from tests.support.hosts import facts_of, write_tree
from tests.support.platforms import WITH_A_FABRIC
from tests.support.platforms import checked as checked_shape

# Notes each call, and returns what the host's variable `scripted` has for the module.
ACTION = """
import json
from ansible.plugins.action import ActionBase

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        module = self._task.action.rpartition(".")[2]
        host = task_vars["inventory_hostname"]
        with open("calls", "a") as calls:
            print(json.dumps([module, host, self._task.args]), file=calls)
        return dict(task_vars["scripted"][module])
"""

# Notes the message of each task that fails.
CALLBACK = """
import json
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"

    def v2_runner_on_failed(self, result, ignore_errors=False):
        with open("failures", "a") as failures:
            print(json.dumps([result.host.name, result.result["msg"]]), file=failures)
"""

REAL_FOLDERS = ("doc_fragments", "filter", "modules", "module_utils", "plugin_utils")
FACTS = facts_of(make_host(1))
NO_DRIVER = {**FACTS, "gpus": None}


def finding(message, host=None, severity="error"):
    return {"code": "xid", "message": message, "fix": "Mend.", "severity": severity, "host": host}


def checked(health="healthy", findings=(), facts=FACTS):
    return {
        "health": health,
        "findings": list(findings),
        "hardware": facts,
        "ansible_facts": {"gpufleet": facts},
    }


def host(result=None, **variables):
    not_found = [finding("No Node.", "elsewhere"), finding("No Node.", "unnamed")]
    scripted = {
        "gpu_health_info": result or checked(),
        "_record_health": {"lines": []},
        "node_labels": {"changed_nodes": [], "findings": not_found},
        "mig_config": {
            "nodes": {"sliced": {"state": "changed"}, "busy": {"state": "refused"}},
            "findings": [finding("In use.", "busy")],
        },
    }
    return {"scripted": scripted, **variables}


class Play:
    def __init__(self, folder, hosts, **keywords):
        collection = folder / "ansible_collections/gpufleet/ops"
        modules = ("gpu_health_info", "_record_health", "node_labels", "mig_config")
        write_tree(collection, {f"plugins/action/{name}.py": ACTION for name in modules})
        (collection / "roles").symlink_to(CHECKOUT / "roles")
        for part in (*REAL_FOLDERS, "action/_mig_options.py"):
            (collection / "plugins" / part).symlink_to(CHECKOUT / "plugins" / part)

        play = {"hosts": "all", "gather_facts": False, "roles": ["gpufleet.ops.gpu_node"]}
        files = {
            "play.yml": json.dumps([{**play, **keywords}]),
            "hosts.yml": json.dumps({"all": {"hosts": hosts}}),
            "ansible.cfg": "",
            "callback_plugins/failures.py": CALLBACK,
            "failures": "",
        }
        write_tree(folder, files)
        program = Path(sys.executable).with_name("ansible-playbook")
        ran = subprocess.run(
            [program, "--connection=local", "--inventory=hosts.yml", "play.yml"],
            cwd=folder,
            env={
                **os.environ,
                "ANSIBLE_CONFIG": str(folder / "ansible.cfg"),
                "ANSIBLE_COLLECTIONS_PATH": str(folder),
            },
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert "PLAY RECAP" in ran.stdout, ran.stderr
        self.output = ran.stdout
        self.calls = list(map(json.loads, (folder / "calls").read_text().splitlines()))
        self.failures = dict(map(json.loads, (folder / "failures").read_text().splitlines()))

    def options(self, module):
        return [options for name, _host, options in self.calls if name == module]

    def labels(self, scope):
        return [each["nodes"] for each in self.options("node_labels") if each["scope"] == scope]


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    faults = [finding("One."), finding("Two."), finding("Minor.", severity="warning")]
    hosts = {
        "good": host(gpu_mig_config=None),
        "sick": host(checked("unhealthy", faults)),
        "tolerated": host(checked("unhealthy", faults), gpufleet_stop_unhealthy="no"),
        "driverless": host(
            checked("unhealthy", [finding("No driver.")], NO_DRIVER), gpufleet_stop_unhealthy=False
        ),
        "down": host({"unreachable": True, "msg": "No route to host"}),
        "renamed": host(k8s_node_name="elsewhere"),
        "unnamed": host(k8s_node_name=""),
        "sliced": host(gpu_mig_config="all-1g.10gb", gpufleet_mig={"max_unavailable": 2}),
        "busy": host(gpu_mig_config="all-1g.10gb"),
    }
    return Play(tmp_path_factory.mktemp("play"), hosts)


def test_each_host_stops_for_its_own_errors_and_its_nodes(play):
    assert play.failures == {
        "sick": "One. Fix: Mend.\nTwo. Fix: Mend.\n",
        "driverless": "No driver. Fix: Mend.\n",
        "renamed": "No Node. Fix: Mend.\n",  # once, although two tasks said so
        "unnamed": "No Node. Fix: Mend.\n",
        "busy": "In use. Fix: Mend.\n",
    }


def test_a_host_that_could_not_be_read_gets_only_its_health_label(play):
    (of_hardware,) = play.labels("gpu")
    (of_health,) = play.labels("gpu-health")
    assert set(of_health) - set(of_hardware) == {"driverless", "down"}
    assert of_health["down"] == {"gpu.health": "unknown"}
    assert "5 healthy, 3 unhealthy (sick, tolerated, driverless), 1 unknown (down)" in play.output


def test_only_a_host_whose_layout_changed_is_read_again(play):
    (options,) = play.options("mig_config")
    assert list(options["nodes"]) == ["sliced", "busy"]
    read = [name for module, name, _options in play.calls if module == "gpu_health_info"]
    assert {name for name in read if read.count(name) > 1} == {"sliced"}


def test_the_mig_settings_are_those_of_the_first_host_with_a_layout(play):
    (options,) = play.options("mig_config")
    assert options["max_unavailable"] == 2


def test_a_role_that_is_skipped_does_nothing_and_one_that_runs_twice_stops_its_hosts(tmp_path):
    role = {"name": "gpufleet.ops.gpu_node"}
    tasks = [
        {"import_role": role, "when": False},
        {"include_role": role, "vars": {"gpu_node_stop_unhealthy": False}},
        {"import_role": role},
    ]
    hosts = {"good": host(), "sick": host(checked("unhealthy", [finding("One.")]))}
    play = Play(tmp_path, hosts, roles=[], tasks=tasks)
    assert len(play.options("gpu_health_info")) == 4
    assert play.failures == {"sick": "One. Fix: Mend.\n"}


def test_a_role_that_leaves_out_the_first_host_still_partitions_the_others(tmp_path):
    role = {"role": "gpufleet.ops.gpu_node", "when": "inventory_hostname != 'other'"}
    layout = {"gpu_mig_config": "all-1g.10gb"}
    hosts = {"other": host(**layout), "good": host(), "sliced": host(**layout)}
    play = Play(tmp_path, hosts, roles=[role])
    (options,) = play.options("mig_config")
    assert list(options["nodes"]) == ["sliced"]
    read = [name for module, name, _options in play.calls if module == "gpu_health_info"]
    assert sorted(read) == ["good", "sliced", "sliced"]


def test_a_fault_that_only_the_pool_shows_is_labelled_and_stops_the_host(tmp_path):
    shape = WITH_A_FABRIC["AWS p4d"]
    whole = checked_shape(shape)
    short = checked_shape(shape.without(shape.fabric[2]))
    assert short["health"] == "degraded"
    hosts = {}
    for name, result in {"first": whole, "second": whole, "short": short}.items():
        hosts[name] = host({**result, "ansible_facts": {"gpufleet": result["hardware"]}})
    play = Play(tmp_path, hosts)
    assert list(play.failures) == ["short"]
    assert "rdmap2:1" in play.failures["short"]
    assert play.labels("gpu-health")[0]["short"] == {"gpu.health": "unhealthy"}


def test_a_batch_leaves_the_health_of_other_batches_alone(tmp_path):
    play = Play(tmp_path, {"first": host(), "second": host()}, serial=1)
    assert [list(nodes) for nodes in play.labels("gpu-health")] == [["first"], ["second"]]
    assert play.failures == {}


def test_without_kubernetes_the_hardware_is_only_checked_and_recorded(tmp_path):
    play = Play(tmp_path, {"alone": host(gpufleet_kubernetes="no", gpu_mig_config="all-balanced")})
    modules = [module for module, _host, _options in play.calls]
    assert modules == ["gpu_health_info", "_record_health"]
    assert play.options("_record_health")[0]["kubernetes"] == "no"
    assert play.failures == {}


def test_a_users_playbook_need_not_name_the_roles_variable():
    assert fleet_health(["a"], {"a": {"gpu_node_checked": checked()}})["lines"] == ["1 healthy"]


def test_a_check_that_did_not_run_is_no_pass():
    with pytest.raises(AnsibleFilterError, match="task that ran"):
        why_unfit({"skipped": True})
