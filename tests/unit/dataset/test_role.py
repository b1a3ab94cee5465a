"""The role under Ansible. The hosts are all this machine, so each has datasets of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.paths import CHECKOUT
from tests.support.hosts import write_tree
from tests.unit.dataset.folder_fleet import codes

STAGE = "Report each host's datasets"
SECRET = {"access_key": "hunter1", "secret_key": "{{ 'hunter' ~ 2 }}"}


def use(**keywords):
    return {"ansible.builtin.import_role": {"name": "gpufleet.ops.datasets"}, **keywords}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("role")
    source = write_tree(folder / "source", {"file": b"content"})

    def entry(name, **options):
        dest = f"{folder}/{{{{ inventory_hostname }}}}/{name}"
        return {"src": str(source), "dest": dest, "s3": SECRET, **options}

    declared = {
        "skipped": [entry("one")],
        "good": [entry("one", owner="{{ nobody_set_this | default(omit) }}")],
        "refused": [entry("one"), entry("two", verify="never"), entry("three")],
        "undefined": [entry("one", group="{{ nobody_set_this }}")],
        "empty": [],
    }
    hosts = {host: {"gpufleet_datasets": entries} for host, entries in declared.items()}
    shared = {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "gpufleet_kubernetes": False,
        "gpufleet_staging": {"min_free_percent": 0},
    }
    first = {"name": "gpufleet.ops.datasets", "rolespec_validate": False}
    tasks = [
        {"ansible.builtin.import_role": first, "when": "inventory_hostname != 'skipped'"},
        use(when="inventory_hostname == 'good'", vars={"datasets_list": [entry("more")]}),
        use(when="inventory_hostname == 'skipped'", check_mode=True),
    ]
    noted = "{{ groups.all | map('extract', hostvars, 'datasets_results') }}"
    show = {"name": "show", "ansible.builtin.debug": {"msg": noted}, "run_once": True}
    play = {"hosts": "all", "gather_facts": False, "tasks": [*tasks, show]}
    play["environment"] = {"XDG_STATE_HOME": f"{folder}/state-{{{{ inventory_hostname }}}}"}
    (folder / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts, "vars": shared}}))
    (folder / "play.yml").write_text(json.dumps([play]))
    variables = {
        "RECORD_TO": str(folder / "record"),
        "ANSIBLE_CALLBACK_PLUGINS": str(CHECKOUT / "tests/support/callbacks"),
        "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / ".collections"),
        "ANSIBLE_HOME": str(folder),
        "XDG_STATE_HOME": str(folder / "state"),
    }
    program = Path(sys.executable).with_name("ansible-playbook")
    output = subprocess.run(
        [program, "-i", "hosts.json", "play.yml", "--diff", "-vvv"],
        cwd=folder,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    records = [json.loads(line) for line in (folder / "record").read_text().splitlines()]
    return folder, output, records


def staged(records):
    """Each host's last result."""
    ours = [record for record in records if record["task"].endswith(STAGE)]
    return {record["host"]: record["result"] for record in ours}


def test_each_host_has_its_own_outcome(ran):
    folder, _output, records = ran
    results = staged(records)
    assert {host: result["outcome"] for host, result in results.items()} == {
        "skipped": "changed",
        "good": "changed",
        "refused": "failed",
        "undefined": "failed",
    }
    assert results["refused"]["msg"].startswith(f"{folder}/refused/two: ")
    assert codes(results["undefined"]) == ["bad_option"]
    assert "nobody_set_this" in results["undefined"]["msg"]
    assert (folder / "good/more/file").read_text() == "content"
    assert not (folder / "skipped").exists()  # it was in check mode


def test_datasets_results_has_every_use_of_the_role_and_the_hosts_that_failed(ran):
    _folder, _output, records = ran
    noted = records[-1]["result"]["msg"]
    names = [[Path(result["dest"]).name for result in results] for results in noted]
    assert names == [["one"], ["one", "more"], ["one"], [], []]


def test_each_host_is_reached_with_its_own_keywords(ran):
    folder, _output, _records = ran
    assert (folder / "state-good/gpufleet").is_dir()
    assert (folder / "state-refused/gpufleet").is_dir()  # staged by the worker of `good`


def test_the_output_has_the_diff_and_no_key(ran):
    folder, output, _records = ran
    assert f"+++ after: {folder}/good/one" in output
    assert "hunter" not in output
