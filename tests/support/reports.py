"""Reports of invented fleets."""

import random

from ansible_collections.gpufleet.ops.plugins.module_utils._capacity.capacity import (
    capacity,
    read_snapshot,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import Attempt
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.timeline import accounted
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.content import (
    Evidence,
    report_of,
)
from tests.support.clusters import Shelf, node, pod
from tests.support.options import options_of


def invented_report(size, text="train", **options):
    """`text` stands wherever users or logs supply the words."""
    chance, names = random.Random(size), [f"gpu{number:02}" for number in range(1, size + 1)]
    nodes, pods = [], [pod(f"{text}-waits", gpus=8)]
    for number, name in enumerate(names):
        sliced = number % 8 == 3
        labels = {"gpu.pool": "mig" if sliced else "train", "gpu.rack": f"rack{number // 4 + 1}"}
        labels["dataset.gpufleet.ops/imagenet"] = (
            "9f86d081884c7d65" if number != 2 else "60303ae22b998861"
        )
        nodes.append(
            node(
                name, labels, ready=number % 97 != 9, **({"slices": 56} if sliced else {"gpus": 8})
            )
        )
        pods += [
            pod(f"{text}-{number}", name, gpus)
            for gpus in [(3, 2, 8)[number] if number < 3 else chance.choice([0, 1, 4, 8, 8, 8])]
            if not sliced
        ]
    options = options_of(
        "fleet_report", **{"fit": [{"nodes": 1, "gpus_per_node": 8, "pool": "train"}], **options}
    )
    api = Shelf(node=nodes, pod=pods)
    snapshot = read_snapshot(api, options)
    gpu = {
        "name": "NVIDIA H100 80GB HBM3",
        "memory_mib": 81559,
        "vbios": "1",
        "processes": [],
        "power_limit_w": 700,
        "power_draw_w": 350,
    }
    checked = {
        "health": "healthy",
        "findings": [],
        "hardware": {"gpus": [gpu] * 8, "driver_version": "550", "nics": []},
    }
    trials = [
        {
            "hosts": names[n : n + 2],
            "hca": None,
            "passed": n != 2,
            "busbw_gbs": 41.5 if n == 2 else 370 + n % 9,
        }
        for n in range(size - 1)
    ]
    verdicts = {name: {"verdict": "pass", "transport": "gdrdma", "findings": []} for name in names}
    began = 1_790_000_000
    fault = {"cause": "gpu_fault", "host": names[1], "evidence": f"{text}: uncorrectable ECC error"}
    first = {
        "first_step": 0,
        "last_step": 9000,
        "first_progress": began + 400,
        "last_progress": began + 30_000,
    }
    then = {
        "first_step": 8000,
        "last_step": 21_000,
        "first_progress": began + 31_400,
        "last_progress": began + 74_000,
    }
    attempts = [
        Attempt(1, names[:2], began, began + 30_100, **fault, **first),
        Attempt(2, names[:2], began + 31_000, **then),
    ]
    run = {
        "name": text,
        "status": "running",
        "last_step": 21_000,
        "gpus": 16,
        "findings": [],
        **accounted(attempts, began + 74_000),
    }
    evidence = Evidence(
        hosts={name: {"gpu_node_checked": checked} for name in names},
        capacity=capacity(api, snapshot, options),
        labels={each.name: each.labels for each in snapshot.nodes},
        nccl={
            "started": "2026-09-21T14:00:00Z",
            "overall": "fail",
            "hosts": verdicts,
            "trials": trials,
        },
        runs=[run],
        gaps=[],
    )
    return {"generated": "2026-09-22T10:46:40Z", **report_of(evidence, options)}
