"""site.yml on this machine, as two hosts without Kubernetes: what it costs, and what it sees."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from tests.lab.hardware import make_host
from tests.lab.nvidia_smi import render_xml
from tests.lab.paths import CHECKOUT
from tests.support.hosts import write_tree

HOSTS = ["a", "b"]
DATASET = {"file": "content"}
COMMAND = ("--inventory=hosts.yml", "play.yml", "--skip-tags=validate,train")

# Ansible announces each worker that it forks.
CALLBACK = """
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"

    def v2_runner_on_start(self, host, task):
        if task.name != "Afterwards":
            with open("workers", "a") as workers:
                print(host.name, task.name, file=workers)
"""

# As each host's Python, it notes each time that anything is run there.
PYTHON = """#!/bin/sh
echo {host} >> {folder}/visits
exec {python} "$@"
"""

AFTERWARDS = {
    "hosts": "b",
    "gather_facts": False,
    "tasks": [
        {"name": "Afterwards", "debug": {"msg": "audited {{ audit_checked.options.sysfs_root }}"}}
    ],
}


class Site:
    def __init__(self, folder, url):
        self.folder = folder
        hosts = {}
        files = {"ansible.cfg": "", "callback_plugins/workers.py": CALLBACK}
        for host in HOSTS:
            files[f"{host}/python"] = PYTHON.format(host=host, folder=folder, python=sys.executable)
            hosts[host] = {"ansible_python_interpreter": str(folder / host / "python")}
        files["gpus.xml"] = render_xml(make_host(1))
        files["smi"] = f"#!/bin/sh\ncat {folder}/gpus.xml\n"
        home = f"{folder}/{{{{ inventory_hostname }}}}"
        archive = shutil.make_archive(folder / "data", "tar", write_tree(folder / "data", DATASET))
        checksum = hashlib.sha256(Path(archive).read_bytes()).hexdigest()
        dataset = {"src": url, "checksum": f"sha256:{checksum}", "dest": f"{home}/staged"}
        variables = {
            "ansible_connection": "local",
            "gpufleet_kubernetes": False,
            "gpufleet_staging": {"min_free_percent": 0},
            "gpufleet_datasets": [dataset],
            "gpu_nvidia_smi": str(folder / "smi"),
            "gpufleet_health": {"sysfs_root": home, "min_shm_mib": 0, "nvme_paths": []},
        }
        files["hosts.yml"] = json.dumps({"gpu_nodes": {"hosts": hosts, "vars": variables}})
        files["play.yml"] = json.dumps([{"import_playbook": "gpufleet.ops.site"}, AFTERWARDS])
        write_tree(folder, files)
        for program in [folder / "smi", *folder.glob("*/python")]:
            program.chmod(0o755)
        (folder / "ansible_collections/gpufleet").mkdir(parents=True)
        (folder / "ansible_collections/gpufleet/ops").symlink_to(CHECKOUT)

    def run(self, *arguments, **variables):
        write_tree(self.folder, {"workers": "", "visits": ""})
        program = Path(sys.executable).with_name("ansible-playbook")
        ran = subprocess.run(
            [program, *COMMAND, "-e", json.dumps(variables), *arguments],
            cwd=self.folder,
            env={
                **os.environ,
                "ANSIBLE_CONFIG": str(self.folder / "ansible.cfg"),
                "ANSIBLE_COLLECTIONS_PATH": str(self.folder),
                "ANSIBLE_PIPELINING": "true",
                "no_proxy": "127.0.0.1",
                "XDG_STATE_HOME": str(self.folder / "state"),
            },
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        self.output = ran.stdout + ran.stderr
        assert "PLAY RECAP" in ran.stdout, self.output
        self.visits = Counter((self.folder / "visits").read_text().split())

    def workers_of(self, host):
        lines = (self.folder / "workers").read_text().splitlines()
        return [line.partition(" ")[2] for line in lines if line.startswith(f"{host} ")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """After a first run, which has staged the dataset."""
    folder = tmp_path_factory.mktemp("site")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = Site(folder, f"http://127.0.0.1:{server.server_port}/data.tar")
        site.run("--tags=label,stage,audit")
        server.shutdown()
    site.first_workers = site.workers_of("b")
    return site


def test_the_audit_checks_again_after_a_transfer(site):
    assert site.first_workers.count("Read and check the hardware") == 2


def test_an_unchanged_run_visits_each_host_once_and_gives_it_two_workers(site):
    site.run()
    assert site.output.count(" changed=0 ") == len(HOSTS), site.output
    assert site.visits == dict.fromkeys(HOSTS, 1)
    assert site.workers_of("b") == ["Read and check the hardware", "Report each host's datasets"]
    assert len(site.workers_of("a")) <= 35  # it also has every run_once task
    assert f"audited {site.folder}/b" in site.output


def test_a_bad_role_variable_stops_only_its_host(site):
    site.run("--tags=label", gpu_node_stop_unhealthy="{{ inventory_hostname != 'a' or 'maybe' }}")
    assert "gpu_node_stop_unhealthy" in site.output
    assert site.visits == {"b": 1}


def test_a_run_that_starts_at_the_staging_still_sums_up_the_datasets(site):
    site.run("--start-at-task=Stage each dataset")
    assert site.output.count("verified on 1 node") == len(HOSTS), site.output
