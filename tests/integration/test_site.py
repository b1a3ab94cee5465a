"""site.yml from a fresh lab to a finished run, and how it fails.

A lab is fresh only once. So a chain of fixtures takes it to the finished run, each after the one
before, and records what was seen. The tests that change the lab ask for `trained`, the last link.
"""

import json
import os
import re
from types import SimpleNamespace

import pytest
import yaml

from tests.lab import demo
from tests.lab.paths import INVENTORY
from tests.support.lab import codes, needs_root, running_lab
from tests.support.runs import Run

NODES = ["node1", "node2", "node3", "node4"]
EVERYTHING_WRITTEN = "find /home /mnt/nvme /root/.local -mindepth 1 2>/dev/null | sort"
STATE = ".local/state/gpufleet"
CIFAR10_LABEL = "dataset.gpufleet.ops/cifar-10-batches-py"


def summary(ran):
    (result,) = ran.task("Summary").values()
    return "\n".join(result["msg"])


def unwrapped(ran):
    return " ".join(ran.output.split())


def gpu_labels(labels):
    return {key: value for key, value in labels.items() if key.startswith("gpu.")}


def report_after_failure(lab, *arguments, **variables):
    """Run site.yml, which has to fail and still sum up and report. Returns its codes too."""
    folder = lab.scratch().with_suffix(".out")
    ran = lab.site(*arguments, gpufleet_output_dir=str(folder), **variables)
    assert ran.status != 0
    assert "Failed" in summary(ran)
    assert "HTML: " in ran.output, ran.output
    assert (folder / "audit/report.html").exists()
    found = codes(json.loads((folder / "audit/report.json").read_text()))
    assert "playbook_failed" in found
    return ran, found


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory)


@pytest.fixture(scope="module")
def dry_run(lab):
    files_before = [lab.on(node, EVERYTHING_WRITTEN) for node in NODES]
    ran = lab.site("--check", "--diff")
    return SimpleNamespace(
        ran=ran,
        writes=lab.writes(),
        files_before=files_before,
        files_after=[lab.on(node, EVERYTHING_WRITTEN) for node in NODES],
        left_state=(lab.state / "home" / STATE).exists(),
    )


@pytest.fixture(scope="module")
def without_a_driver(lab, dry_run):
    program = lab.on("node2", "command -v nvidia-smi").strip()
    lab.on("node2", f"mv {program} /root/")
    try:
        ran = lab.site("--tags=label,train")
    finally:
        lab.on("node2", f"mv /root/nvidia-smi {program}")
    return SimpleNamespace(ran=ran, labels_of_node3=lab.labels("node3"))


@pytest.fixture(scope="module")
def failed_check(lab, without_a_driver):
    """None without root, as no pod runs then. The demo's check clears the failure."""
    if os.geteuid() != 0:
        return None
    lab.kubectl("taint", "node", "node2", "example.com/broken=yes:NoSchedule")
    try:
        ran = lab.site("--tags=validate,train", "--limit=node1,node2", lab_nccl_timeout=30)
    finally:
        lab.kubectl("taint", "node", "node2", "example.com/broken-")
    later = lab.site("--tags=train")
    rank_logs = lab.on("node1", f"ls /root/{STATE}/ranks 2>/dev/null; true")
    return SimpleNamespace(ran=ran, later=later, rank_logs=rank_logs)


@pytest.fixture(scope="module")
def limited(lab, failed_check):
    return lab.site("--tags=train", "--limit=node1")


@pytest.fixture(scope="module")
def first_run(lab, limited):
    output = lab("exec", "--", "python3", "-m", "tests.lab.demo")
    state = lab.state / "home" / STATE
    return SimpleNamespace(
        output=output,
        log=lab.on("node1", f"cat $(ls -tr {STATE}/ranks/cifar10/*.log)"),
        labels={node: lab.labels(node) for node in ("node1", "node4")},
        journal=json.loads((state / "runs/cifar10/journal.json").read_text()),
        report=json.loads((state / "audit/report.json").read_text()),
    )


@pytest.fixture(scope="module")
def second_run(lab, first_run):
    ran = lab.site("-vvv")
    return SimpleNamespace(ran=ran, pods_and_jobs=lab.get("jobs,pods", "--all-namespaces")["items"])


@pytest.fixture(scope="module")
def trained(second_run):
    """The datasets are staged, the run is done, and all is recorded. Labels may be out of date."""


def test_check_mode_shows_the_changes_and_makes_none(dry_run):
    ran = dry_run.ran.succeeded()
    for expected in (
        "gpu.model: A100",
        "/mnt/nvme/dataset",
        "nvidia.com/gpu: '24'",
        "schedulerName: volcano",
    ):
        assert re.search(rf"(?m)^\+.*{expected}", ran.output), expected
    assert "cifar10 would be launched" in summary(ran)
    assert "Nothing reads the variable" not in ran.output
    assert dry_run.writes == []
    assert dry_run.files_after == dry_run.files_before
    assert not dry_run.left_state


def test_a_host_without_a_driver_gets_one_message_and_no_run(without_a_driver):
    ran = without_a_driver.ran
    assert ran.status == 2
    assert ran.output.count("[ERROR]") == 1
    assert "No NVIDIA driver was found" in ran.output
    assert "Fix: Install the NVIDIA driver" in ran.output
    assert "gpu.model" in without_a_driver.labels_of_node3
    assert "cifar10 was not launched" in summary(ran)
    assert re.search("Failed +node2", summary(ran))


@needs_root
def test_no_run_is_launched_on_a_host_that_failed_the_nccl_check(failed_check):
    ran = failed_check.ran
    assert ran.status == 2
    assert codes(ran.task("NCCL check")["node2"]) == ["unschedulable"]
    assert "The run cifar10 was not launched, as node2 failed" in unwrapped(ran)
    assert failed_check.later.status == 2
    assert "the last NCCL check failed on node2" in failed_check.later.output
    assert failed_check.rank_logs == ""


def test_a_limit_does_not_shrink_a_run(limited):
    assert limited.succeeded().changed() == []
    assert "cifar10 was not launched" in summary(limited)


def test_the_demo_trains_across_a_killed_rank(first_run):
    output = first_run.output
    assert "cifar10 is done at step 225, 2 attempts (killed on node2)" in output
    assert "pass over socket on node1, node2, node3" in output
    assert "gpt is done at step 500, 2 attempts (killed on node2)" in output
    assert re.search(r"gpt +done +500 .* 500 +\S+s +node1,node2", output)
    assert "bin/lab down" in output
    assert demo.shortfall(first_run.log) is None


def test_the_labels_follow_hardware_and_inventory(first_run):
    common = {
        "gpu.vendor": "nvidia",
        "gpu.model": "A100",
        "gpu.mem": "80gb",
        "gpu.rdma": "true",
        "gpu.health": "healthy",
    }
    assert gpu_labels(first_run.labels["node1"]) == common | {
        "gpu.count": "8",
        "gpu.mig": "disabled",
        "gpu.role": "chief",
        "gpu.pool": "train",
        "gpu.rack": "rack1",
    }
    assert gpu_labels(first_run.labels["node4"]) == common | {
        "gpu.count": "2",
        "gpu.mig": "enabled",
        "gpu.mig.profile": "1g.10gb",
        "gpu.role": "worker",
        "gpu.pool": "mig",
        "gpu.rack": "rack2",
    }


def test_the_nodes_say_which_datasets_they_have_and_the_run_read_one_version(lab, first_run):
    inventory = yaml.safe_load((lab.state / "inventory/hosts.yml").read_text())
    digest = inventory["all"]["vars"]["lab_shards_checksum"].removeprefix("sha256:")
    assert first_run.labels["node4"]["dataset.gpufleet.ops/dataset"] == digest[:32]
    version = first_run.labels["node1"][CIFAR10_LABEL]
    assert list(first_run.journal["datasets"].values()) == [version[:16]]


def test_it_ended_by_writing_the_report(first_run):
    report = first_run.report
    (run,) = report["runs"]
    assert run["name"] == "cifar10"
    assert run["failures"] == 1
    assert run["lost_gpu_hours"] > 0
    assert report["nccl"]["overall"] == "pass"
    assert len(report["datasets"]) == 2
    assert report["cost"]["num_gpus"] == 26


def test_a_second_run_changes_nothing_and_shows_no_key(lab, second_run):
    ran = second_run.ran.succeeded()
    assert ran.changed() == []
    assert re.findall(r"(?m)^node\d +: .*changed=(\d+)", ran.output) == ["0"] * 4
    assert "cifar10 is done at step 225, 2 attempts" in summary(ran)
    assert lab.shell("printf %s $AWS_SECRET_ACCESS_KEY") not in ran.output
    assert second_run.pods_and_jobs == []


def test_an_unreachable_api_server_gets_one_message(lab, trained):
    kubeconfig = (lab.state / "kubeconfig").read_text()
    elsewhere = re.sub(r"https://[\d.]+:\d+", "https://127.0.0.1:1", kubeconfig)
    ran, found = report_after_failure(lab, gpufleet_kubeconfig=str(lab.scratch(elsewhere)))
    assert ran.status == 2
    assert "api_unreachable" in found
    assert ran.task("Stage") == {}
    assert ran.output.count("[ERROR]") == 1
    message = "https://127.0.0.1:1 cannot be reached: Connection refused. Fix: Check that `kubectl"
    assert message in unwrapped(ran)


def test_it_reports_when_every_host_is_unhealthy(lab, trained):
    ran, _found = report_after_failure(lab, "--limit=node1,node2", gpu_nvidia_smi="/nowhere")
    assert re.search("Failed +node1, node2", summary(ran))
    assert ran.task("Stage") == ran.task("Launch") == {}


def test_it_reports_when_every_host_is_unreachable(lab, trained):
    ran, found = report_after_failure(lab, "--limit=node2,node3", ansible_port=1)
    assert found.count("unreachable") == 2
    assert re.search("Failed +node2, node3", summary(ran))
    assert ran.task("Label") == ran.task("Stage") == {}


def test_an_unreachable_first_host_stops_only_itself_and_a_later_failure_is_reported(lab, trained):
    inventory = lab.scratch("[gpu_nodes]\nnode1 ansible_port=1\n", ".ini")
    flags = ("-i", INVENTORY, "-i", inventory, "--tags=label,train,audit", "--limit=node1,node2")
    run = Run(lab).options("", hosts=["node2"], chdir="/nowhere")
    ran, found = report_after_failure(lab, *flags, gpufleet_runs=[run])
    assert ran.outcomes("Launch") == {"node2": "failed"}
    assert "unreachable" in found


@pytest.mark.parametrize(
    ("options", "step", "expected"),
    [
        ({"nproc_per_node": -1}, "Launch", "bad_option"),
        ({"max_restarts": 0, "wait": True}, "Wait for the runs", "run_gave_up"),
    ],
)
def test_it_reports_when_a_run_fails(lab, trained, options, step, expected):
    run = Run(lab).options("raise SystemExit(1)", **options)
    # As the role's own variable, which the inventory check does not refuse first.
    ran, _found = report_after_failure(lab, "--tags=train,audit", training_runs=[run])
    assert ran.status == 2
    assert expected in codes(ran.task(step)["node1"]), ran.output
    assert ran.outcomes("Fail for what") == {"node1": "skipped"}


def test_a_report_that_cannot_be_written_leaves_the_summary_and_says_why(lab, trained):
    run = Run(lab).options("", chdir="/nowhere")
    audit = {"output_dir": str(lab.scratch() / "under-a-file")}
    ran = lab.site("--tags=train,audit", gpufleet_runs=[run], gpufleet_audit=audit)
    assert ran.status == 2
    assert "Failed" in summary(ran)
    assert codes(ran.task("Write the report")["node1"]) == ["os_error"]
    assert "'lines'" not in ran.output


def test_a_missing_crd_gets_one_message(lab, trained):
    name = "clustertrainingruntimes.trainer.kubeflow.org"
    crd = lab.get("crd", name)
    lab.kubectl("delete", "crd", name)
    try:
        ran = lab.site("--tags=schedule")
    finally:
        lab.apply({**crd, "metadata": {"name": name}, "status": {}})
    assert ran.status == 2
    assert ran.output.count("[ERROR]") == 1
    assert f"no CRD {name}" in ran.output
    assert "Fix: Install Kubeflow Trainer" in ran.output


def test_a_wrong_checksum_gets_one_message_and_keeps_the_dataset(lab, trained):
    ran = lab.site("--tags=stage", "--limit=node1", lab_cifar10_checksum="md5:" + "0" * 32)
    assert ran.status == 2
    assert ran.output.count("[ERROR]") == 1
    assert codes(ran.task("Report each host's datasets")["node1"]) == ["checksum_mismatch"]
    assert CIFAR10_LABEL in lab.labels("node1")
    assert "test_batch" in lab.on("node1", "ls /home/ubuntu/cifar-10-batches-py/")


def test_a_dataset_for_some_hosts_comes_and_goes_with_its_label(lab, trained):
    entry = {"src": "/etc/lab", "dest": "/mnt/nvme/some", "name": "few"}
    label = "dataset.gpufleet.ops/few"
    hosts = {"node2": {"gpufleet_datasets": [entry]}, "node1": {"gpufleet_datasets": []}}
    inventory = lab.scratch(json.dumps({"gpu_nodes": {"hosts": hosts}}), ".yml")
    lab.site("-i", INVENTORY, "-i", inventory, "--tags=stage", "--limit=node1,node2").succeeded()
    assert label not in lab.labels("node1")
    assert label in lab.labels("node2")
    assert "some" not in lab.on("node1", "ls -A /mnt/nvme")

    assert lab.module("node2", "dataset_stage", **entry, state="absent").result["changed"]
    assert label not in lab.labels("node2")
    assert "some" not in lab.on("node2", "ls -A /mnt/nvme")


def test_an_inventory_that_would_be_half_ignored_is_refused(lab, trained):
    ungrouped = lab.scratch("[gpu]\nnode1\n", ".ini")
    for playbook in ("site.yml", "gpufleet.ops.validate"):
        ran = lab.ansible("ansible-playbook", playbook, "-i", ungrouped)
        assert ran.status == 2
        assert "no host in the group gpu_nodes" in ran.output
    per_host = lab.scratch("[gpu_nodes]\na\nb gpufleet_runs=\"[{'name': 'x'}]\"\n", ".ini")
    assert "gpufleet_runs differs between hosts" in lab.site("-i", per_host, "--tags=train").output


def test_a_misspelt_key_is_refused_before_anything_changes(lab, trained):
    lab.kubectl("label", "node", "node1", "gpu.count-")  # so that there is something to change
    writes = len(lab.writes())
    runs = [{"name": "late", "comand": ["train.py"], "chdir": "{{ known_later }}"}]
    audit = {"free_count_label": True}
    ran, _found = report_after_failure(lab, gpufleet_runs=runs, gpufleet_audit=audit)
    assert ran.status == 2
    assert ran.changed() == []
    assert len(lab.writes()) == writes
    assert "no option comand. Fix: Did you mean command?" in unwrapped(ran)


def test_an_ini_inventory_as_people_write_it_gives_the_same(lab, trained):
    lab.site("--tags=label").succeeded()
    known = yaml.safe_load((lab.state / "inventory/hosts.yml").read_text())["all"]
    nodes = known["children"]["gpu_nodes"]
    health = {
        "expected_ports": "8",
        "min_memlock_mib": "0",
        "min_shm_mib": 0,
        "max_nvme_percent": 100,
    }
    archive = {
        "src": known["vars"]["lab_cifar10_url"],
        "checksum": known["vars"]["lab_cifar10_checksum"].upper(),
        "dest": "/home/ubuntu/cifar-10-batches-py/",
    }

    lines = ["[gpu_nodes]"]
    for host, variables in nodes["hosts"].items():
        pairs = [f"{key}={value}" for key, value in variables.items()]
        lines.append(f"{host}  {' '.join(pairs)}")
    lines += ["", "[gpu_nodes:vars]"]
    lines += [f"{key} = {value}" for key, value in nodes["vars"].items()]
    lines += [
        "gpufleet_kubernetes=yes",
        f"gpufleet_health={health}",
        "gpufleet_staging={'min_free_percent': '0'}",
        "gpufleet_topology=no",
        f"gpufleet_datasets={[archive]}",
    ]
    inventory = lab.scratch("\r\n".join(lines), ".ini")
    assert lab.site("-i", inventory, "--tags=label,stage,schedule").succeeded().changed() == []
