"""site.yml from a fresh lab to a finished run. The tests of this file build on each other, in order."""

import json
import re

import pytest
import yaml

from tests.lab import demo
from tests.support.lab import codes, needs_root
from tests.support.runs import Run

NODES = ["node1", "node2", "node3", "node4"]
EVERYTHING_WRITTEN = "find /home /mnt/nvme /root/.local -mindepth 1 2>/dev/null | sort"


def summary(ran):
    (result,) = ran.task("Summary").values()
    return "\n".join(result["msg"])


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


def test_check_mode_shows_the_changes_and_makes_none(lab):
    before = [lab.on(node, EVERYTHING_WRITTEN) for node in NODES]
    ran = lab.site("--check", "--diff").succeeded()
    for expected in (
        "gpu.model: A100",
        "/mnt/nvme/dataset",
        "nvidia.com/gpu: '24'",
        "schedulerName: volcano",
    ):
        assert re.search(rf"(?m)^\+.*{expected}", ran.output), expected
    assert "cifar10 would be launched" in summary(ran)
    assert "Nothing reads the variable" not in ran.output
    assert lab.writes() == []
    assert [lab.on(node, EVERYTHING_WRITTEN) for node in NODES] == before
    assert not (lab.state / "home/.local/state/gpufleet").exists()


def test_a_host_without_a_driver_gets_one_message_and_no_run(lab):
    program = lab.on("node2", "command -v nvidia-smi").strip()
    lab.on("node2", f"mv {program} /root/")
    try:
        ran = lab.site("--tags=label,train")
    finally:
        lab.on("node2", f"mv /root/nvidia-smi {program}")
    assert ran.status == 2
    assert ran.output.count("[ERROR]") == 1
    assert "No NVIDIA driver was found" in ran.output
    assert "Fix: Install the NVIDIA driver" in ran.output
    assert "gpu.model" in lab.labels("node3")
    assert "cifar10 was not launched" in summary(ran)
    assert re.search("Failed +node2", summary(ran))


@needs_root
def test_no_run_is_launched_on_a_host_that_failed_the_nccl_check(lab):
    lab.kubectl("taint", "node", "node2", "example.com/broken=yes:NoSchedule")
    try:
        ran = lab.site("--tags=validate,train", "--limit=node1,node2", lab_nccl_timeout=30)
    finally:
        lab.kubectl("taint", "node", "node2", "example.com/broken-")
    assert ran.status == 2
    assert codes(ran.task("NCCL check")["node2"]) == ["unschedulable"]
    assert "The run cifar10 was not launched, as node2 failed" in " ".join(ran.output.split())
    later = lab.site("--tags=train")
    assert later.status == 2
    assert "the last NCCL check failed on node2" in later.output
    assert lab.on("node1", "ls /root/.local/state/gpufleet/ranks 2>/dev/null; true") == ""


def test_a_limit_does_not_shrink_a_run(lab):
    ran = lab.site("--tags=train", "--limit=node1").succeeded()
    assert ran.changed() == []
    assert "cifar10 was not launched" in summary(ran)


def test_the_demo_trains_across_a_killed_rank(lab):
    output = lab("exec", "--", "python3", "-m", "tests.lab.demo")
    assert "cifar10 is done at step 225, 2 attempts (killed on node2)" in output
    assert "pass over socket on node1, node2, node3" in output
    assert "gpt is done at step 500, 2 attempts (killed on node2)" in output
    assert re.search(r"gpt +done +500 .* 500 +\S+s +node1,node2", output)
    assert "bin/lab down" in output
    assert (
        demo.shortfall(lab.on("node1", "cat $(ls -tr .local/state/gpufleet/ranks/cifar10/*.log)"))
        is None
    )


def test_the_labels_follow_hardware_and_inventory(lab):
    ours = {
        node: {k: v for k, v in lab.labels(node).items() if k.startswith("gpu.")}
        for node in ("node1", "node4")
    }
    common = {
        "gpu.vendor": "nvidia",
        "gpu.model": "A100",
        "gpu.mem": "80gb",
        "gpu.rdma": "true",
        "gpu.health": "healthy",
    }
    assert ours["node1"] == common | {
        "gpu.count": "8",
        "gpu.mig": "disabled",
        "gpu.role": "chief",
        "gpu.pool": "train",
        "gpu.rack": "rack1",
    }
    assert ours["node4"] == common | {
        "gpu.count": "2",
        "gpu.mig": "enabled",
        "gpu.mig.profile": "1g.10gb",
        "gpu.role": "worker",
        "gpu.pool": "mig",
        "gpu.rack": "rack2",
    }


def test_the_nodes_say_which_datasets_they_have_and_the_run_read_one_version(lab):
    digest = lab.shell("ansible-inventory --host node1 | grep -o 'sha256:[0-9a-f]*'").partition(
        ":"
    )[2]
    assert lab.labels("node4")["dataset.gpufleet.ops/dataset"] == digest[:32]
    journal = json.loads(
        (lab.state / "home/.local/state/gpufleet/runs/cifar10/journal.json").read_text()
    )
    assert list(journal["datasets"].values()) == [
        lab.labels("node1")["dataset.gpufleet.ops/cifar-10-batches-py"][:16]
    ]


def test_it_ended_by_writing_the_report(lab):
    report = json.loads((lab.state / "home/.local/state/gpufleet/audit/report.json").read_text())
    assert [
        (run["name"], run["failures"], run["lost_gpu_hours"] > 0) for run in report["runs"]
    ] == [("cifar10", 1, True)]
    assert (report["nccl"]["overall"], len(report["datasets"]), report["cost"]["num_gpus"]) == (
        "pass",
        2,
        26,
    )


def test_a_second_run_changes_nothing_and_shows_no_key(lab):
    ran = lab.site("-vvv").succeeded()
    assert ran.changed() == []
    assert re.findall(r"(?m)^node\d +: .*changed=(\d+)", ran.output) == ["0"] * 4
    assert "cifar10 is done at step 225, 2 attempts" in summary(ran)
    assert lab.shell("printf %s $AWS_SECRET_ACCESS_KEY") not in ran.output
    assert lab.get("jobs,pods", "--all-namespaces")["items"] == []


def test_an_unreachable_api_server_gets_one_message(lab):
    elsewhere = re.sub(
        r"https://[\d.]+:\d+", "https://127.0.0.1:1", (lab.state / "kubeconfig").read_text()
    )
    ran, found = report_after_failure(lab, gpufleet_kubeconfig=str(lab.scratch(elsewhere)))
    assert (ran.status, "api_unreachable" in found, ran.task("Stage")) == (2, True, {})
    assert ran.output.count("[ERROR]") == 1
    unwrapped = " ".join(ran.output.split())
    assert (
        "https://127.0.0.1:1 cannot be reached: Connection refused. Fix: Check that `kubectl"
        in unwrapped
    )


def test_it_reports_when_every_host_is_unhealthy(lab):
    ran, _found = report_after_failure(lab, "--limit=node1,node2", gpu_nvidia_smi="/nowhere")
    assert re.search("Failed +node1, node2", summary(ran))
    assert ran.task("Stage") == ran.task("Launch") == {}


def test_it_reports_when_every_host_is_unreachable(lab):
    ran, found = report_after_failure(lab, "--limit=node2,node3", ansible_port=1)
    assert found.count("unreachable") == 2
    assert re.search("Failed +node2, node3", summary(ran))
    assert ran.task("Label") == ran.task("Stage") == {}


def test_an_unreachable_first_host_stops_only_itself_and_a_later_failure_is_reported(lab):
    inventory = lab.scratch("[gpu_nodes]\nnode1 ansible_port=1\n", ".ini")
    flags = ("-i", "/run/lab/inventory", "-i", inventory, "--tags=label,train,audit")
    run = Run(lab).options("", hosts=["node2"], chdir="/nowhere")
    ran, found = report_after_failure(lab, *flags, "--limit=node1,node2", gpufleet_runs=[run])
    assert ran.outcomes("Launch") == {"node2": "failed"}
    assert "unreachable" in found


@pytest.mark.parametrize(
    ("options", "step", "expected"),
    [
        ({"nproc_per_node": -1}, "Launch", "bad_option"),
        ({"max_restarts": 0, "wait": True}, "Wait for the runs", "run_gave_up"),
    ],
)
def test_it_reports_when_a_run_fails(lab, options, step, expected):
    run = Run(lab).options("raise SystemExit(1)", **options)
    # As the role's own variable, which the inventory check does not refuse first.
    ran, _found = report_after_failure(lab, "--tags=train,audit", training_runs=[run])
    assert ran.status == 2
    assert expected in codes(ran.task(step)["node1"]), ran.output
    assert ran.outcomes("Fail for what") == {"node1": "skipped"}


def test_a_report_that_cannot_be_written_leaves_the_summary_and_says_why(lab):
    run = Run(lab).options("", chdir="/nowhere")
    audit = {"output_dir": str(lab.scratch() / "under-a-file")}
    ran = lab.site("--tags=train,audit", gpufleet_runs=[run], gpufleet_audit=audit)
    assert (ran.status, "Failed" in summary(ran)) == (2, True)
    assert codes(ran.task("Write the report")["node1"]) == ["os_error"]
    assert "'lines'" not in ran.output


def test_a_missing_crd_gets_one_message(lab):
    crd = lab.get("crd", "clustertrainingruntimes.trainer.kubeflow.org")
    lab.kubectl("delete", "crd", crd["metadata"]["name"])
    try:
        ran = lab.site("--tags=schedule")
    finally:
        lab.apply({**crd, "metadata": {"name": crd["metadata"]["name"]}, "status": {}})
    assert ran.status == 2
    assert ran.output.count("[ERROR]") == 1
    assert "no CRD clustertrainingruntimes.trainer.kubeflow.org" in ran.output
    assert "Fix: Install Kubeflow Trainer" in ran.output


def test_a_wrong_checksum_gets_one_message_and_keeps_the_dataset(lab):
    ran = lab.site("--tags=stage", "--limit=node1", lab_cifar10_checksum="md5:" + "0" * 32)
    assert ran.status == 2
    assert ran.output.count("[ERROR]") == 1
    assert codes(ran.task("Stage /home")["node1"]) == ["checksum_mismatch"]
    assert "dataset.gpufleet.ops/cifar-10-batches-py" in lab.labels("node1")
    assert "test_batch" in lab.on("node1", "ls /home/ubuntu/cifar-10-batches-py/")


def test_a_dataset_for_some_hosts_comes_and_goes_with_its_label(lab):
    entry = {"src": "/etc/lab", "dest": "/mnt/nvme/some", "name": "few"}
    hosts = {
        "gpu_nodes": {
            "hosts": {"node2": {"gpufleet_datasets": [entry]}, "node1": {"gpufleet_datasets": []}}
        }
    }
    inventory = lab.scratch(json.dumps(hosts), ".yml")
    lab.site(
        "-i", "/run/lab/inventory", "-i", inventory, "--tags=stage", "--limit=node1,node2"
    ).succeeded()
    assert ["dataset.gpufleet.ops/few" in lab.labels(node) for node in ("node1", "node2")] == [
        False,
        True,
    ]
    assert "some" not in lab.on("node1", "ls -A /mnt/nvme")
    assert lab.module("node2", "dataset_stage", **entry, state="absent").result["changed"]
    assert "dataset.gpufleet.ops/few" not in lab.labels("node2")
    assert "some" not in lab.on("node2", "ls -A /mnt/nvme")


def test_the_example_inventory_is_accepted_by_the_real_crds(lab):
    ran = lab.site(
        "-i", "inventories/example", "--tags=schedule", "--check", gpufleet_topology=True
    ).succeeded()
    runtimes = [each["runtime"] for each in ran.task("Apply the runtimes")["gpu01"]["results"]]
    assert [each["metadata"]["name"] for each in runtimes] == [
        "tensorflow-distributed-volcano",
        "torch-distributed-volcano",
    ]
    assert [each["metadata"]["name"] for each in ran.task("racks")["gpu01"]["hypernodes"]][
        -1
    ] == "fabric"


def test_an_inventory_that_would_be_half_ignored_is_refused(lab):
    for playbook in ("site.yml", "gpufleet.ops.validate"):
        ungrouped = lab.ansible(
            "ansible-playbook", playbook, "-i", lab.scratch("[gpu]\nnode1\n", ".ini")
        )
        assert (ungrouped.status, "no host in the group gpu_nodes" in ungrouped.output) == (2, True)
    per_host = lab.scratch("[gpu_nodes]\na\nb gpufleet_runs=\"[{'name': 'x'}]\"\n", ".ini")
    assert "gpufleet_runs differs between hosts" in lab.site("-i", per_host, "--tags=train").output


def test_a_misspelt_key_is_refused_before_anything_changes(lab):
    lab.kubectl("label", "node", "node1", "gpu.count-")
    writes = len(lab.writes())
    runs = [{"name": "late", "comand": ["train.py"], "chdir": "{{ known_later }}"}]
    audit = {"free_count_label": True}
    ran, _found = report_after_failure(lab, gpufleet_runs=runs, gpufleet_audit=audit)
    assert (ran.status, ran.changed(), len(lab.writes())) == (2, [], writes)
    assert "no option comand. Fix: Did you mean command?" in " ".join(ran.output.split())
    lab.site("--tags=label").succeeded()


def test_an_ini_inventory_as_people_write_it_gives_the_same(lab):
    known = yaml.safe_load((lab.state / "inventory/hosts.yml").read_text())["all"]
    nodes = known["children"]["gpu_nodes"]
    lines = [
        "[gpu_nodes]",
        *(
            f"{name}  " + " ".join(map("=".join, own.items()))
            for name, own in nodes["hosts"].items()
        ),
    ]
    lines += [
        "",
        "[gpu_nodes:vars]",
        *map(" = ".join, nodes["vars"].items()),
        "gpufleet_kubernetes=yes",
    ]
    lines += [
        "gpufleet_health={'expected_ports': '8', 'min_memlock_mib': '0', 'min_shm_mib': 0, 'max_nvme_percent': 100}"
    ]
    lines += ["gpufleet_staging={'min_free_percent': '0'}", "gpufleet_topology=no"]
    archive = {
        "src": known["vars"]["lab_cifar10_url"],
        "checksum": known["vars"]["lab_cifar10_checksum"].upper(),
    }
    lines += [f"gpufleet_datasets={[{**archive, 'dest': '/home/ubuntu/cifar-10-batches-py/'}]}"]
    inventory = lab.scratch("\r\n".join(lines), ".ini")
    assert lab.site("-i", inventory, "--tags=label,stage,schedule").succeeded().changed() == []
