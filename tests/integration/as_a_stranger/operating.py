"""What is done on the deployed cluster: the manual's commands, then ansible-runner."""

import json
import re
import shlex
import shutil
from types import SimpleNamespace

import pytest

from tests.integration.as_a_stranger.deploying import OUTPUT, SMALL
from tests.lab.paths import CHECKOUT, NEWEST_CORE
from tests.support.runs import Run

NCCL_LOG = "a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA\n"


def commands_in_the_manual():
    commands = []
    for page in CHECKOUT.glob("docs/*.md"):
        for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text()):
            commands += re.findall(r"(?m)^ansible(?:-playbook)? .*", block)
    return sorted(commands)


@pytest.fixture(scope="package")
def manual(lab, home, my_cluster, deployment):
    """What each command did. Those that would probe or train do a dry run, as other tests do it."""
    folder = home / "reader"
    folder.mkdir()
    (folder / "my-cluster").symlink_to(my_cluster)
    (folder / "job.log").write_text(NCCL_LOG)
    environment = (
        "env",
        "--unset=ANSIBLE_INVENTORY",
        f"ANSIBLE_COLLECTIONS_PATH={home}/from-git",
        "ANSIBLE_PIPELINING=1",
    )
    # The manual restarts this run, which is refused while its done_file is there.
    lab.on("node1", f"mv {OUTPUT}/DONE /tmp/")
    results = {}
    for command in dict.fromkeys(commands_in_the_manual()):
        for_the_lab = command.replace("gpu01", "node1").replace("/var/log/job-4711", "job.log")
        for_the_lab = for_the_lab.replace("init_dest=my-cluster", "init_dest=another")
        words = shlex.split(for_the_lab, comments=True)
        if re.search(r"(nccl|rdma|gpu_burn)_check|ops\.(site|train)", command):
            words.append("--check")
        results[command] = lab.ansible(*environment, *words, cwd=folder, **SMALL)
    lab.on("node1", f"mv /tmp/DONE {OUTPUT}/")
    return results


@pytest.fixture(scope="package")
def runner(lab, home, my_cluster, manual):
    """ansible-runner on the newest core: a run that succeeds, then one that fails."""
    folder = shutil.copytree(CHECKOUT / "examples/runner", home / "runner")
    artifacts = home / "artifacts"
    new_run = Run(lab).options("print('step 1')", wait=True)
    variables = lab.scratch(json.dumps(SMALL | {"gpufleet_runs": [new_run]}), ".json")
    path = lab.shell('printf %s "$PATH"')
    environment = (
        "env",
        f"PATH={NEWEST_CORE}/bin:{path}",
        f"ANSIBLE_COLLECTIONS_PATH={home}/from-git",
        f"ANSIBLE_INVENTORY={my_cluster}",
    )

    def run(flags):
        command = (folder / "run", my_cluster, artifacts, f"--cmdline=-e @{variables} {flags}")
        return lab.run("exec", "--", *environment, *command, cwd=home / "empty")

    good = run("-vv")
    assert good.returncode == 0, good.stdout + good.stderr
    report = json.loads((artifacts / "audit/report.json").read_text())
    patterns = ("audit/report.html", "nccl/latest/junit.xml", "junit/*.xml")
    missing = [pattern for pattern in patterns if not any(artifacts.glob(pattern))]
    bad = run("--tags stage -e lab_cifar10_checksum=md5:" + "0" * 32)
    return SimpleNamespace(
        run_name=new_run["name"],
        good=good,
        report=report,
        missing_artifacts=missing,
        bad=bad,
        stored=[*artifacts.rglob("*"), *folder.rglob("*")],
        left_in_the_folder=list((home / "empty").iterdir()),
    )
