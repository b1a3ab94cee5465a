"""The collection as a new user has it: installed, in an empty folder, with no more rights than the manual gives.

The tests of this file build on each other, in order.
"""

import json
import re
import shlex
import shutil
import subprocess
import tarfile

import pytest

from tests.lab import ssh
from tests.lab.paths import CHECKOUT, INVENTORY, NEWEST_CORE, SSH_KEY
from tests.support.jobs import POD, upload_to
from tests.support.lab import needs_root, running_lab
from tests.support.runs import Run

BIN = CHECKOUT / ".venv/bin"
PLAYBOOKS = ("label", "stage", "schedule", "validate", "train", "audit")
SMALL = {"lab_training_steps": 25, "gpufleet_topology": True, "gpufleet_volcano": {"reclaim": True}}
THEIR_CONFIG = "# ours\nactions: enqueue, allocate\ntiers: [{plugins: [{name: gang}]}]\n"
LEFT = "find /home/ubuntu /mnt/nvme /root/.local -mindepth 1 -not -type d 2>/dev/null; true"

pytestmark = needs_root


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "2")


@pytest.fixture(scope="module")
def home(lab):
    """A folder with the built tarball, and the collection installed from it and from git."""
    home = lab.state / "stranger"
    (home / "empty").mkdir(parents=True)

    def run(*command, cwd=home):
        subprocess.run(command, cwd=cwd, check=True, capture_output=True, stdin=subprocess.DEVNULL)

    run(BIN / "ansible-galaxy", "collection", "build", CHECKOUT)
    (tarball,) = home.glob("*.tar.gz")
    run(BIN / "ansible-galaxy", "collection", "install", "--force", "-p", "from-tarball", tarball)
    with tarfile.open(tarball) as archive:
        files = [
            member
            for member in archive
            if member.isfile() and member.name not in ("MANIFEST.json", "FILES.json")
        ]
        archive.extractall(home / "repository", files, filter="data")
    shutil.copy(CHECKOUT / "galaxy.yml", home / "repository")
    for command in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit --message=all",
    ):
        run("git", *command.split(), cwd=home / "repository")
    run(
        BIN / "ansible-galaxy",
        "collection",
        "install",
        "--force",
        "-p",
        "from-git",
        f"git+{(home / 'repository').as_uri()}",
    )
    return home


@pytest.fixture(scope="module")
def as_account(lab, home):
    """Runs a playbook as a user with sudo, through a jump host, with a ServiceAccount's token from a plugin."""
    for node in ("node1", "node2"):
        lab.on(
            node,
            "useradd -m -p '*' operator1; cp -r .ssh ~operator1; chown -R operator1 ~operator1",
        )
        lab.on(node, "echo 'operator1 ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/operator1")
    jump = f"ssh {' '.join(ssh.CLIENT_OPTIONS)} -i {SSH_KEY} -W %h:%p operator1@node2"
    login = {"ansible_user": "operator1", "ansible_become": True}
    login["ansible_ssh_common_args"] = f"{' '.join(ssh.CLIENT_OPTIONS)} -o ProxyCommand='{jump}'"
    inventory = lab.scratch(json.dumps({"gpu_nodes": {"vars": login}}), ".yml")
    lab.kubectl("apply", "--filename", CHECKOUT / "examples/rbac.yml")
    for name in (*PLAYBOOKS, "teardown"):
        lab.kubectl("create", "serviceaccount", name)
        lab.kubectl(
            "create",
            "clusterrolebinding",
            name,
            f"--clusterrole=gpufleet-{name}",
            f"--serviceaccount=default:{name}",
        )

    def run(playbook, *flags, account=None, **variables):
        version = "client.authentication.k8s.io/v1"
        token = lab.kubectl("create", "token", account or playbook).strip()
        credential = lab.scratch(
            json.dumps(
                {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
            )
        )
        config = json.loads((lab.state / "kubeconfig").read_text())
        plugin = {
            "apiVersion": version,
            "command": "cat",
            "args": [str(credential)],
            "interactiveMode": "Never",
        }
        config["users"][0]["user"] = {"exec": plugin}
        environment = (
            f"KUBECONFIG={lab.scratch(json.dumps(config))}",
            f"ANSIBLE_COLLECTIONS_PATH={home}/from-tarball",
        )
        command = (
            "ansible-playbook",
            "-i",
            INVENTORY,
            "-i",
            inventory,
            f"gpufleet.ops.{playbook}",
            *flags,
        )
        return lab.ansible(
            "env",
            *environment,
            "ANSIBLE_PIPELINING=1",
            *command,
            cwd=home / "empty",
            **SMALL | variables,
        )

    return run


def test_the_tarball_holds_only_the_product(home):
    with tarfile.open(next(home.glob("*.tar.gz"))) as archive:
        names = archive.getnames()
    assert {name.partition("/")[0] for name in names if name.islower()} == {
        *(
            "docs",
            "examples",
            "inventories",
            "meta",
            "playbooks",
            "plugins",
            "requirements.txt",
            "roles",
            "trainkit",
        ),
    }
    assert [
        name for name in names if "/." in name or "cache" in name or "lab" in name.split("/")
    ] == []


def test_trainkit_installs_by_pip(home):
    source = home / "from-tarball/ansible_collections/gpufleet/ops/trainkit"
    shutil.copytree(source, home / "trainkit")
    subprocess.run(
        [
            BIN / "python",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--target",
            home / "site",
            home / "trainkit",
        ],
        check=True,
    )
    assert {path.relative_to(home / "site") for path in home.glob("site/trainkit/**/*.py")} == {
        path.relative_to(source / "src") for path in source.glob("src/**/*.py")
    }


def test_a_refusal_names_the_verb_and_the_resource(as_account):
    ran = as_account("label", account="audit")
    assert (ran.status, 'cannot patch resource "nodes"' in " ".join(ran.output.split())) == (
        2,
        True,
    )


def test_each_playbook_runs_with_its_own_role_alone(lab, as_account):
    metadata = {"name": "volcano-scheduler-configmap", "namespace": "volcano-system"}
    lab.kubectl("create", "namespace", "volcano-system")
    lab.apply(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": {"volcano-scheduler.conf": THEIR_CONFIG},
        }
    )
    upload, output = upload_to(lab, "s3://datasets/x"), {"claim": "out", "size": "1Gi"}
    jobs = {
        "gpufleet_train_jobs": [
            {"name": "cifar10", "runtime": "torch-distributed-volcano", "scripts": {"a": ""}}
        ],
        "gpufleet_tf_jobs": [
            {
                **POD,
                "name": "two",
                "command": ["true"],
                "queue": "training-queue",
                "upload": upload,
                "output": output,
            }
        ],
    }
    for playbook in PLAYBOOKS:
        writes = len(lab.writes())
        as_account(playbook, "--check", "--limit=node1", f"--tags={playbook}", **jobs).succeeded()
        assert len(lab.writes()) == writes + 1  # the token
        ran = as_account(playbook, **jobs).succeeded()
        assert "(403)" not in ran.output
    assert "cifar10 is done" in ran.output
    assert lab.on("node1", "stat -c %U /mnt/nvme/checkpoints/cifar10/model.pt") == "root\n"


def test_the_manuals_commands_work_as_written(lab, home):
    """Those that would probe or train do a dry run, as other tests do that for real."""
    blocks = (
        block
        for page in CHECKOUT.glob("docs/*.md")
        for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text())
    )
    commands = sorted(
        line
        for block in blocks
        for line in block.splitlines()
        if re.match("ansible(-playbook)? ", line)
    )
    assert len(commands) > 10
    (folder := home / "reader").mkdir()
    (folder / "my-cluster").symlink_to(INVENTORY)
    (folder / "job.log").write_text(
        "a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA\n"
    )
    environment = (
        "env",
        "--unset=ANSIBLE_INVENTORY",
        f"ANSIBLE_COLLECTIONS_PATH={home}/from-git",
        "ANSIBLE_PIPELINING=1",
    )
    for command in commands:
        words = shlex.split(
            command.replace("gpu01", "node1").replace("/var/log/job-4711", "job.log"), comments=True
        )
        dry = ["--check"] if re.search(r"nccl_check|ops\.(site|train)", command) else []
        assert lab.ansible(*environment, *words, *dry, cwd=folder, **SMALL).succeeded().records, (
            command
        )


def test_ansible_runner_on_the_newest_core_leaves_reports_and_no_secret(lab, home):
    runner = shutil.copytree(CHECKOUT / "examples/runner", home / "runner")
    artifacts = home / "artifacts"
    new_run = Run(lab).options("print('step 1')", wait=True)
    variables = lab.scratch(json.dumps(SMALL | {"gpufleet_runs": [new_run]}), ".json")
    path = lab.shell('printf %s "$PATH"')

    def run(flags):
        environment = (
            "env",
            f"PATH={NEWEST_CORE}/bin:{path}",
            f"ANSIBLE_COLLECTIONS_PATH={home}/from-git",
            f"ANSIBLE_INVENTORY={INVENTORY}",
        )
        command = (runner / "run", INVENTORY, artifacts, f"--cmdline=-e @{variables} {flags}")
        return lab.run("exec", "--", *environment, *command, cwd=home / "empty")

    done = run("-vv")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"executable location = {NEWEST_CORE}/bin/" in done.stdout
    assert f"{new_run['name']} is done" in done.stdout
    assert json.loads((artifacts / "audit/report.json").read_text())["nccl"]["overall"] == "pass"
    assert all(
        any(artifacts.glob(name))
        for name in ("audit/report.html", "nccl/latest/junit.xml", "junit/*.xml")
    )
    assert run("--tags stage -e lab_cifar10_checksum=md5:" + "0" * 32).returncode == 2
    secret = upload_to(lab, "")["secret_key"].encode()
    stored = [
        path for folder in (artifacts, runner) for path in folder.rglob("*") if path.is_file()
    ]
    assert [path for path in stored if secret in path.read_bytes()] == []
    assert list((home / "empty").iterdir()) == []


def test_a_teardown_removes_what_is_ours_and_data_only_when_asked(lab, as_account):
    kinds = "queues,hypernodes,clustertrainingruntimes,trainjobs,tfjobs,podgroups,secrets,pods"
    for name in ("theirs", "adopted"):
        lab.apply(
            {
                "apiVersion": "scheduling.volcano.sh/v1beta1",
                "kind": "Queue",
                "metadata": {"name": name},
                "spec": {},
            }
        )
    lab.module("localhost", "volcano_queue", name="adopted", weight=2, adopt=True).succeeded()
    lab.kubectl("label", "node", "node1", "gpu.owner=them")
    runtime = {**POD, "name": "kept", "framework": "torch", "queue": "needed", "scripts": {"a": ""}}
    lab.play(
        "localhost",
        {"gpufleet.ops.volcano_queue": {"name": "needed"}},
        {"gpufleet.ops.training_runtime": runtime},
    )
    lab.kubectl("label", "clustertrainingruntime", "kept", "app.kubernetes.io/managed-by-")
    lab.kubectl(
        "delete", "crd", "jobsets.jobset.x-k8s.io"
    )  # as where only the Training Operator is installed
    before = lab.kubectl("get", kinds, "--output=name"), lab.on("node1", LEFT)
    assert as_account("teardown", "--check").succeeded().changed()
    assert (lab.kubectl("get", kinds, "--output=name"), lab.on("node1", LEFT)) == before
    as_account("teardown", "--limit=node2").succeeded()
    assert (lab.kubectl("get", kinds, "--output=name"), "gpu.model" in lab.labels("node2")) == (
        before[0],
        False,
    )

    as_account("teardown").succeeded()
    assert [
        name.rpartition("/")[2] for name in lab.kubectl("get", kinds, "--output=name").split()
    ] == [
        *("adopted", "needed", "theirs", "kept"),
    ]
    assert lab.get("configmap", "kept-scripts")["data"] == {"a": ""}
    assert [key for key in lab.labels("node1") if key.startswith("gpu.")] == ["gpu.owner"]
    config = lab.get("configmap", "volcano-scheduler-configmap", "--namespace=volcano-system")
    assert config["data"]["volcano-scheduler.conf"] == THEIR_CONFIG
    assert all(name in lab.on("node1", LEFT) for name in ("test_batch", "rank-00000.pt"))
    assert (len(lab.get("pvc")["items"]), "/root" in lab.on("node1", LEFT)) == (1, False)

    everything = {"teardown_datasets": "yes", "teardown_checkpoints": "yes"}
    as_account("teardown", **everything).succeeded()
    assert sorted(lab.on("node1", LEFT).split()) == [
        f"/mnt/nvme/checkpoints/cifar10/{name}" for name in ("DONE", "model.pt")
    ]
    assert not [key for key in lab.labels("node1") if "gpufleet" in key]
    assert as_account("teardown", **everything).succeeded().changed() == []
