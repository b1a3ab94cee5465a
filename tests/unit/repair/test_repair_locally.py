"""The playbook itself, in check mode, on one local host."""

import json
import os
import subprocess
import sys

import pytest

from tests.lab.paths import CHECKOUT


@pytest.fixture
def repair(tmp_path):
    def run(*flags, **variables):
        local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        inventory = tmp_path / "inventory.json"
        inventory.write_text(json.dumps({"gpu_nodes": {"hosts": {"one": local | variables}}}))
        environment = {
            **os.environ,
            "XDG_STATE_HOME": str(tmp_path),
            "KUBECONFIG": str(tmp_path / "absent"),
        }
        environment.pop("KUBERNETES_SERVICE_HOST", None)
        command = [sys.executable, "-m", "ansible", "playbook", "playbooks/repair.yml", "--check"]
        ran = subprocess.run(
            [*command, "-i", inventory, *flags],
            cwd=CHECKOUT,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        return ran.stdout

    return run


def test_it_does_not_begin_without_the_clusters_kubeconfig(repair):
    output = repair("--limit", "one")
    assert "kubeconfig_missing" in output
    assert "would be repaired" not in output


def test_an_empty_limit_names_no_host(repair):
    output = repair("--limit", "", gpufleet_kubernetes=False, ansible_python_interpreter="/absent")
    assert "one was left as it is" in output
