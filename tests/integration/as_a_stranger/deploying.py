"""From init to a finished run."""

from types import SimpleNamespace

import pytest
import yaml

from tests.integration.as_a_stranger.accounts import PLAYBOOKS
from tests.lab import ssh
from tests.lab.paths import CHECKOUT, SSH_KEY
from tests.support.inventories import lab_inventory, ssh_settings
from tests.support.jobs import POD, upload_to

SMALL = {"lab_training_steps": 25, "gpufleet_topology": True, "gpufleet_volcano": {"reclaim": True}}
OUTPUT = "/mnt/nvme/checkpoints/cifar10"
THEIR_TAINT = "dedicated=training:NoSchedule"
# What the user takes from the lab's variables, beside what init wrote.
DECLARED = ("audit", "datasets", "health", "runs", "staging", "training")
THEIR_CONFIG = "# ours\nactions: enqueue, allocate\ntiers: [{plugins: [{name: gang}]}]\n"
ADD_OPERATOR = """
set -e
useradd -m -p '*' operator1
cp -r .ssh ~operator1
chown -R operator1 ~operator1
echo 'operator1 ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/operator1
"""


@pytest.fixture(scope="package")
def initialised(lab, home, as_account):
    """init on a cluster with a taint and a rack. The login is the user's part.

    That is a user with sudo, through a jump host.
    """
    lab.kubectl("taint", "nodes", "--all", THEIR_TAINT)
    lab.kubectl("label", "nodes", "--all", "topology.kubernetes.io/rack=r1")
    writes_before = len(lab.writes())
    ran = as_account("init", init_dest="../my-cluster", init_ssh_user="operator1").succeeded()
    writes = lab.writes()[writes_before:]

    for node in ("node1", "node2"):
        lab.on(node, ADD_OPERATOR)
    ssh_options = " ".join(ssh.CLIENT_OPTIONS)
    jump = f"ssh {ssh_options} -i {SSH_KEY} -W %h:%p operator1@node2"
    login = ssh_settings(lab)
    del login["ansible_user"]
    login["ansible_ssh_common_args"] = f"{ssh_options} -o ProxyCommand='{jump}'"
    folder = home / "my-cluster"
    with (folder / "group_vars/gpu_nodes.yml").open("a") as file:
        file.write(yaml.safe_dump(login))
    return SimpleNamespace(ran=ran, writes=writes, folder=folder)


@pytest.fixture(scope="package")
def refusal(as_account, initialised):
    """It comes first, as labels that are right already need no patch."""
    return as_account("label", "-i", initialised.folder, account="audit")


@pytest.fixture(scope="package")
def first_site(lab, as_account, initialised, refusal):
    ran = as_account("site", "-i", initialised.folder)
    return SimpleNamespace(ran=ran, labels=lab.labels("node1"))


@pytest.fixture(scope="package")
def my_cluster(lab, initialised, first_site):
    """init's last steps: the NCCL check is turned on, and datasets and a run are declared."""
    folder = initialised.folder
    of_lab = yaml.safe_load((CHECKOUT / "inventories/lab/group_vars/all.yml").read_text())
    declared = {f"gpufleet_{name}": of_lab[f"gpufleet_{name}"] for name in DECLARED}
    declared["gpufleet_runs"][0]["hosts"] = "{{ groups['pool_a100'] }}"
    declared["gpufleet_audit"]["fit"][0]["pool"] = "a100"
    declared |= {"cifar10_path": of_lab["cifar10_path"], **lab_inventory(lab)["vars"]}
    (folder / "group_vars/all/training.yml").write_text(yaml.safe_dump(declared))

    path = folder / "group_vars/all/cluster.yml"
    cluster = yaml.safe_load(path.read_text())
    cluster["nccl_validate_enabled"] = True
    cluster["gpufleet_pod"].update(of_lab["gpufleet_pod"])
    cluster["gpufleet_nccl"].update(of_lab["gpufleet_nccl"])
    path.write_text(yaml.safe_dump(cluster))
    return folder


@pytest.fixture(scope="package")
def on_my_cluster(as_account, my_cluster):
    def run(playbook, *flags, **variables):
        return as_account(playbook, "-i", my_cluster, *flags, **SMALL | variables)

    return run


@pytest.fixture(scope="package")
def deployment(lab, on_my_cluster):
    """site.yml in check mode, then each playbook for real."""
    their_config = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "volcano-scheduler-configmap", "namespace": "volcano-system"},
        "data": {"volcano-scheduler.conf": THEIR_CONFIG},
    }
    lab.kubectl("create", "namespace", "volcano-system")
    lab.apply(their_config)
    train_job = {"name": "cifar10", "runtime": "torch-a100", "scripts": {"a": ""}}
    tf_job = {
        **POD,
        "name": "two",
        "command": ["true"],
        "queue": "training-queue",
        "upload": upload_to(lab, "s3://datasets/x"),
        "output": {"claim": "out", "size": "1Gi"},
    }
    jobs = {"gpufleet_train_jobs": [train_job], "gpufleet_tf_jobs": [tf_job]}

    writes_before = len(lab.writes())
    dry = on_my_cluster("site", "--check", "--limit=node1", **jobs)
    dry_writes = lab.writes()[writes_before:]

    lab.kubectl("label", "node", "node1", "gpu.count-")  # so that label needs its right to patch
    steps = {}
    for playbook in PLAYBOOKS:
        steps[playbook] = on_my_cluster(playbook, f"--tags={playbook}", **jobs).succeeded()
    model_owner = lab.on("node1", f"stat -c %U {OUTPUT}/model.pt")
    return SimpleNamespace(dry=dry, dry_writes=dry_writes, steps=steps, model_owner=model_owner)
