"""Reports of invented fleets."""

import random

from ansible_collections.gpufleet.ops.plugins.module_utils._capacity.capacity import (
    capacity,
    read_snapshot,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import Attempt
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.timeline import accounted
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.content import report_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.evidence import (
    Evidence,
    host_evidence,
)
from tests.support.clusters import node, pod
from tests.support.fake_api import FakeApi
from tests.support.options import options_of


def invented_report(size, text="train", **options):
    """`text` stands wherever users or logs supply the words.

    gpu03 has another version of the dataset and a slow link, and gpu10 is NotReady.
    """
    whole_node = {"nodes": 1, "gpus_per_node": 8, "pool": "train"}
    options = options_of("fleet_report", **{"fit": [whole_node], **options})
    names = [f"gpu{number:02}" for number in range(1, size + 1)]
    variables = {"gpu_node_checked": health_result()}
    api = _cluster(names, text)
    snapshot = read_snapshot(api, options)
    evidence = Evidence(
        hosts=[host_evidence(name, variables, options) for name in names],
        capacity=capacity(api, snapshot, options),
        labels={each.name: each.labels for each in snapshot.nodes},
        nccl=_nccl_report(names),
        runs=[invented_run(text, names[:2])],
        gaps=[],
        failed=[],
    )
    return report_of(evidence, options, "2026-09-22T10:46:40Z")


def health_result(health="healthy", findings=()):
    """As much of gpu_health_info's result as the report reads, for a host with eight idle GPUs."""
    gpu = {
        "name": "NVIDIA H100 80GB HBM3",
        "memory_mib": 81559,
        "vbios": "1",
        "processes": [],
        "power_limit_w": 700,
        "power_draw_w": 350,
    }
    hardware = {"gpus": [gpu] * 8, "driver_version": "550", "nics": []}
    return {"health": health, "findings": list(findings), "hardware": hardware}


def invented_history(host, incidents, text="It is slow."):
    events = []
    for day in range(1, incidents + 1):
        event = {"id": str(day), "time": f"2026-09-{day:02}T03:00:00Z", "host": host}
        events.append({**event, "code": "nccl_failed", "message": text, "severity": "error"})
        events.append({**event, "code": "nccl_passed", "message": "It passed.", "severity": "info"})
    offender = {"code": "repeat_offender"} if incidents >= 3 else None
    return {"events": events, "incidents": incidents, "repeat_offender": offender}


def invented_run(name, hosts):
    """It lost its second host's GPU once, and is running again."""
    began = 1_790_000_000
    crashed = Attempt(
        number=1,
        hosts=hosts,
        started=began,
        ended=began + 30_100,
        cause="gpu_fault",
        host=hosts[1],
        evidence=f"{name}: uncorrectable ECC error",
        first_step=0,
        last_step=9000,
        first_progress=began + 400,
        last_progress=began + 30_000,
    )
    running = Attempt(
        number=2,
        hosts=hosts,
        started=began + 31_000,
        first_step=8000,
        last_step=21_000,
        first_progress=began + 31_400,
        last_progress=began + 74_000,
    )
    return {
        "name": name,
        "status": "running",
        "supervised": True,
        "last_step": 21_000,
        "loss": 2.5,
        "steps_per_second": 0.3,
        "restarts": 1,
        "last_save": {"saved_at": began + 73_400, "age": 600.0, "step": 20_800},
        "gpus": 16,
        "findings": [],
        **accounted([crashed, running], began + 74_000),
    }


def _cluster(names, text):
    chance = random.Random(len(names))
    first_gpus_in_use = [3, 2, 8]
    nodes = []
    pods = [pod(f"{text}-waits", gpus=8)]
    for index, name in enumerate(names):
        labels = {
            "gpu.pool": "train",
            "gpu.rack": f"rack{index // 4 + 1}",
            "dataset.gpufleet.ops/imagenet": "9f86d081884c7d65",
        }
        if index == 2:
            labels["dataset.gpufleet.ops/imagenet"] = "60303ae22b998861"
        ready = index % 97 != 9
        if index < len(first_gpus_in_use):
            in_use = first_gpus_in_use[index]
        else:
            in_use = chance.choice([0, 1, 4, 8, 8, 8])

        if index % 8 == 3:
            nodes.append(node(name, {**labels, "gpu.pool": "mig"}, ready=ready, slices=56))
        else:
            nodes.append(node(name, labels, ready=ready, gpus=8))
            pods.append(pod(f"{text}-{index}", name, in_use))
    return FakeApi(node=nodes, pod=pods)


def _nccl_report(names):
    trials = []
    for index in range(len(names) - 1):
        trial = {"hosts": names[index : index + 2], "hca": None}
        if index == 2:
            trial.update(passed=False, busbw_gbs=41.5)
        else:
            trial.update(passed=True, busbw_gbs=370 + index % 9)
        trials.append(trial)
    passed = {"verdict": "pass", "transport": "gdrdma", "busbw_gbs": 370.0, "findings": []}
    return {
        "started": "2026-09-21T14:00:00Z",
        "overall": "fail",
        "hosts": dict.fromkeys(names, passed),
        "trials": trials,
    }
