import json

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.outcome import Outcome
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.probe.bandwidth import busbw_gbs
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.verdict import judge
from tests.support.lab import codes
from tests.support.options import options_of


def probe_log(*paths, wrong=0):
    events = [
        {"event": "started", "ranks": 1, "ports": []},
        {"event": "joined"},
        {"event": "row", "collective": "all_reduce", "bytes": 1 << 30, "busbw_gbs": 180, "wrong": wrong},
        {"event": "finished"},
    ]
    channels = [f"a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/{path}" for path in paths]
    return "\n".join([*channels, *(f"GPUFLEET-PROBE {json.dumps(event)}" for event in events)])


@pytest.mark.parametrize(
    ("outcome", "options", "expected"),
    [
        (Outcome(probe_log("IB/0/GDRDMA"), 0), {}, []),
        (Outcome(probe_log("IB/0/GDRDMA", "IB/1"), 0), {}, ["nccl_no_gdr"]),
        (Outcome(probe_log("IB/1"), 0), {"require": "rdma"}, []),
        (Outcome(probe_log("Socket/0"), 0), {"require": "rdma"}, ["nccl_socket"]),
        (Outcome(probe_log(), 0), {}, ["nccl_no_evidence"]),
        (Outcome(probe_log("IB/0/GDRDMA"), 0), {"backend": "gloo"}, ["nccl_socket"]),
        (Outcome(probe_log("IB/0/GDRDMA", wrong=3), 0), {}, ["nccl_wrong_values"]),
        (Outcome(probe_log("IB/0/GDRDMA"), 1), {}, ["nccl_probe_failed"]),
        (Outcome(probe_log("IB/0/GDRDMA"), None), {}, ["nccl_timeout"]),
        (Outcome("", 0), {"require": "any"}, ["nccl_probe_failed"]),
        (Outcome(probe_log("IB/0/GDRDMA"), 0), {"min_busbw_gbs": 200}, ["nccl_slow"]),
    ],
)
def test_verdicts(outcome, options, expected):
    result = judge("gpu1", outcome, 1, options_of("nccl_check", **options))
    assert (codes(result), result["verdict"]) == (expected, "fail" if expected else "pass")


def test_a_lone_host_proves_nothing_about_rdma():
    assert judge("gpu1", Outcome(probe_log(), 0), 0, options_of("nccl_check"))["verdict"] == "inconclusive"


def test_bus_bandwidth_follows_nccl_tests():
    assert busbw_gbs("all_reduce", 10**9, 1, 16) == 2 * 15 / 16
    assert busbw_gbs("all_gather", 10**9, 2, 4) == busbw_gbs("reduce_scatter", 10**9, 2, 4) == 0.375
