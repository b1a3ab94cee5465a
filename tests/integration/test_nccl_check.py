"""The check on six nodes, of which node4 uses MIG. gloo stands in for NCCL."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import processes
from tests.lab.processes import wait_until
from tests.support.lab import codes, needs_root, running_lab

PROBE_PROCESSES = "grep -lsz ^GPUFLEET_PROBE_SETTINGS /proc/[0-9]*/environ || true"
# Python imports this in every process of a probe whose PYTHONPATH has it.
SABOTAGE = """
import os, time
if os.environ.get("RANK") == "1":
    if os.environ["SABOTAGE"] == "hang":
        time.sleep(3600)
    import torch.distributed as dist
    real = dist.all_reduce
    dist.all_reduce = lambda tensor, *op: real(tensor if op else tensor.add_(1), *op)
"""

pytestmark = needs_root


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    for lab in running_lab(tmp_path_factory, "--nodes", "6"):
        for node in ("node1", "node2", "node5", "node6"):
            lab.on(node, "mkdir /sabotage && cat > /sabotage/sitecustomize.py", stdin=SABOTAGE)
        yield lab


def sabotaged(how):
    mounts = [{"host_path": path, "mount_path": path} for path in ("/opt/lab", "/sabotage")]
    return {"env": {"PYTHONPATH": "/sabotage", "SABOTAGE": how}, "host_mounts": mounts}


def verdicts(ran):
    return {host: result["verdict"] for host, result in ran.task().items()}


def all_pass_but(**others):
    return {f"node{number}": "pass" for number in range(1, 7)} | {"node4": "skipped"} | others


def taints(lab, node):
    return [taint["key"] for taint in lab.get("node", node)["spec"]["taints"]]


@pytest.mark.parametrize("launcher", ["ssh", "kubernetes"])
def test_a_throttled_node_is_named_in_two_rounds(lab, launcher):
    with (
        lab.fault("node2", "slow"),
        lab.hardware("node2", lambda host: host["gpus"][0].update(link_width=4)),
    ):
        ran = lab.module(
            "gpu_nodes",
            "nccl_check",
            "--forks=2",
            launcher=launcher,
            quarantine=launcher == "kubernetes",
        )
    assert verdicts(ran) == all_pass_but(node2="fail"), ran.output
    assert [host for host, outcome in ran.outcomes().items() if outcome == "failed"] == ["node2"]
    result = ran.task()["node2"]
    assert (result["rounds"], result["bad_nodes"], codes(result)) == (
        2,
        ["node2"],
        ["nccl_bad_node", "nccl_outlier"],
    )
    assert "Likely cause: The PCIe link of GPU 0" in result["msg"]
    assert ("gpufleet.ops/quarantine" in taints(lab, "node2")) == (launcher == "kubernetes")

    latest = lab.state / Path(result["report"]).relative_to("/run/lab").parent.with_name("latest")
    assert ElementTree.parse(latest / "junit.xml").find("*/*/failure/..").get("name") == "node2"
    assert (
        sum(
            not trial["passed"]
            for trial in json.loads((latest / "report.json").read_text())["trials"]
        )
        == 2
    )
    assert "reduce_scatter" in next(latest.glob("round2/node2-*.log")).read_text()


@pytest.mark.parametrize("launcher", ["kubernetes", "ssh"])
def test_a_cut_node_is_named_and_a_mended_one_leaves_quarantine(lab, launcher):
    with lab.fault("node3", "cut"):
        arguments = f"launcher={launcher} quarantine=true"
        ran = lab.ansible(
            "ansible",
            "gpu_nodes",
            "-m",
            "nccl_check",
            "-a",
            arguments,
            ansible_ssh_args="-o ControlPath=none",
        )
    assert verdicts(ran) == all_pass_but(node3="fail"), ran.output
    assert ran.task()["node3"]["rounds"] <= 2
    assert taints(lab, "node2") == ["nvidia.com/gpu"]
    assert "gpu.quarantine" not in lab.labels("node2") | lab.labels("node3")


def test_a_busy_node_is_skipped_with_its_last_pass_unless_its_cards_changed(lab):
    def occupy(host):
        host["gpus"][0]["processes"] = [{"pid": 7, "name": "python", "memory_mib": 1}]

    def swap(host):
        occupy(host)
        host["gpus"][1]["uuid"] = "GPU-new"

    with lab.hardware("node1", occupy), lab.hardware("node2", swap):
        ran = lab.module("node1,node2", "nccl_check", min_coverage_percent=50)
    assert (ran.status, set(verdicts(ran).values()), ran.task()["node1"]["overall"]) == (
        2,
        {"skipped"},
        "inconclusive",
    )
    assert re.search(r"node1 are in use by python \(pid 7\)\. It last passed at 20", ran.output)
    assert ran.task()["node2"]["last_passed"] is None


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"image": "localhost/absent:1", "quarantine": True}, ["image_pull_failed"]),
        ({"rdma_per_node": 99, "timeout": 15}, ["unschedulable"]),
        ({"timeout": 15, **sabotaged("hang")}, ["nccl_timeout", "nccl_cannot_tell"]),
        ({"launcher": "ssh", **sabotaged("add")}, ["nccl_wrong_values", "nccl_cannot_tell"]),
    ],
    ids=["image", "unschedulable", "hung rank", "wrong sum"],
)
def test_a_probe_that_goes_wrong_gives_its_cause_and_leaves_nothing(lab, options, expected):
    ran = lab.module("node1,node2", "nccl_check", **options)
    assert (ran.status, [codes(result) for result in ran.task().values()]) == (2, [expected] * 2), (
        ran.output
    )
    assert lab.get("jobs,pods")["items"] == []
    assert lab.on("node2", PROBE_PROCESSES) == ""
    assert taints(lab, "node2") == ["nvidia.com/gpu"]


def test_probes_end_by_themselves_when_the_controller_is_killed(lab):
    mark = f"{processes.MARK}=doomed-controller"
    controllers = [
        lab.start(
            "exec",
            "--",
            "env",
            mark,
            "ansible",
            hosts,
            "-m",
            "nccl_check",
            "-a",
            json.dumps(options),
        )
        for hosts, launcher in (("node1,node2", "kubernetes"), ("node5,node6", "ssh"))
        for options in [{"launcher": launcher, "timeout": 25, **sabotaged("hang")}]
    ]
    wait_until(
        lambda: lab.on("node2", PROBE_PROCESSES) and lab.on("node6", PROBE_PROCESSES),
        "no probe has started",
    )
    (pod, _) = lab.get("pods")["items"]
    assert (
        pod["spec"]["preemptionPolicy"],
        pod["spec"]["containers"][0]["securityContext"].get("privileged"),
    ) == (
        "Never",
        None,
    )
    processes.kill_all("doomed-controller", spare=None, patience=10)
    assert [
        bool(controller.communicate()) and controller.returncode for controller in controllers
    ] == [137, 137]
    wait_until(lambda: not lab.get("pods")["items"], "pods still hold GPUs")
    assert [lab.on(node, PROBE_PROCESSES) for node in ("node1", "node2", "node5", "node6")] == [
        ""
    ] * 4


def test_two_checks_at_once_both_pass(lab):
    with ThreadPoolExecutor() as threads:
        runs = threads.map(
            lambda launcher: lab.module("node1,node2", "nccl_check", launcher=launcher),
            ["kubernetes", "ssh"],
        )
        assert [set(verdicts(ran).values()) for ran in runs] == [{"pass"}] * 2


def test_a_queue_is_checked_first_and_then_gets_a_gang(lab):
    capability = {"nvidia.com/gpu": "16", "nvidia.com/hostdev": "6"}
    lab.module("localhost", "volcano_queue", name="q", capability=capability).succeeded()
    written = len(lab.writes())
    assert codes(lab.module("node1,node2", "nccl_check", queue="q").task()["node1"]) == [
        "queue_too_small"
    ]
    assert len(lab.writes()) == written
    # No Volcano runs here, so the pods stay Pending, as they must without their scheduler.
    result = lab.module("node1,node2", "nccl_check", queue="q", rdma_per_node=2, timeout=6).task()[
        "node1"
    ]
    assert "no scheduler has looked at it" in result["msg"]
    assert any("/podgroups/nccl-" in uri for _, uri in lab.writes()[written:])


def test_a_users_own_program_can_stand_in_for_the_probe(lab):
    script = "echo {hosts} {ranks}; echo '1024 256 float sum -1 20.5 0.05 41.5 0 19.0 0.06 42.5 0'"
    ran = lab.module(
        "node1,node2", "nccl_check", launcher="ssh", command=["sh", "-c", script], min_busbw_gbs=40
    )
    result = ran.succeeded().task()["node2"]
    assert (result["verdict"], result["busbw_gbs"]) == ("pass", 42.5)
    assert re.search(r"(?m)^[\d.]+:1,[\d.]+:1 2$", lab.shell(f"cat {result['log']}"))


def test_a_misspelt_option_is_refused(lab):
    for_training = json.dumps({"gpufleet_pod": {"node_selector": {"a": "b"}}})
    assert (
        "there is no option timeuot"
        in lab.module("node1", "nccl_check", "-e", for_training, timeuot=3).result["msg"]
    )


def test_one_dead_node_among_six_stops_no_other(lab):
    with lab.fault("node5", "cut"):
        ran = lab.site("--skip-tags=train")
    (summary,) = ran.task("Summary").values()
    assert ran.status != 0
    assert "Failed    node5; see the messages above" in summary["msg"]
    assert sum("verified on 5 nodes" in line for line in summary["msg"]) == 2
    assert any("pass over socket on node1, node2, node3, node6" in line for line in summary["msg"])
