"""How site.yml ends, on one local host that has no driver and is in no cluster."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.lab.paths import CHECKOUT


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    variables = {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "gpufleet_kubernetes": False,
        "gpu_nvidia_smi": str(folder / "absent"),
    }
    inventory = folder / "inventory.json"
    inventory.write_text(json.dumps({"gpu_nodes": {"hosts": {"one": variables}}}))
    environment = {
        **os.environ,
        "XDG_STATE_HOME": str(folder),
        "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "true",
    }
    command = [sys.executable, "-m", "ansible", "playbook", "site.yml", "--tags=train,audit"]
    ran = subprocess.run(
        [*command, "-i", inventory],
        cwd=CHECKOUT,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_the_summary_has_the_audits_verdict_and_the_report_follows(output):
    summary, report = output.split("TASK [Summary]")[1].split(": Report]")
    assert re.search(r"Health +1 unhealthy \(one\)", summary)
    assert "HTML: " in report


def test_no_skipped_wait_replaces_the_results_of_the_submitted_jobs(output):
    assert "TrainJobs: submit" in output
    assert "TrainJobs: wait" not in output
