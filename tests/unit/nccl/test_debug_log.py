import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.filter.nccl_verdict import nccl_verdict
from tests.support import samples

PATHS = {
    "NET/IB/0/GDRDMA": "gdrdma",
    "NET/IB/3(6)/GDRDMA/Shared": "gdrdma",
    "NET/IBext_v8/1/GDRDMA(PCI)": "gdrdma",
    "NET/AWS Libfabric/7/GDRDMA": "gdrdma",
    "NET/IB/2": "rdma",
    "NET/UCX/0/Shared": "rdma",
    "NET/Socket/0": "socket",
}


def channel(path):
    return f"gpu1:41:45 [0] NCCL INFO Channel 00/0 : 7[7] -> 8[0] [send] via {path}"


@pytest.mark.parametrize(("text", "expected"), samples.logs("nccl"))
def test_samples(text, expected):
    verdict = nccl_verdict(text)
    asked = [key for key in expected if key != "note"]
    assert [verdict[key] for key in asked] == [expected[key] for key in asked]


@given(st.lists(st.sampled_from(sorted(PATHS)), min_size=1))
def test_the_worst_channel_decides(paths):
    worst = min((PATHS[path] for path in paths), key=["socket", "rdma", "gdrdma"].index)
    assert nccl_verdict("\r\n".join(map(channel, paths)))["transport"] == worst


def test_a_torn_line_does_not_count_against_gdrdma():
    torn = channel("NET/IB/0/GDR") + "gpu1:42:46 [1] NCCL INFO Connected all rings"
    assert nccl_verdict(f"{channel('NET/IB/0/GDRDMA')}\n{torn}")["transport"] == "gdrdma"


@pytest.mark.parametrize("text", ["", "gpu1:41:45 [0] NCCL INFO Using network IB"])
def test_no_channel_is_no_evidence(text):
    assert nccl_verdict(text)["transport"] == "unknown"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (
            "a:1:2 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_0:1 Got non-fatal async event: client reregistration(17)",
            False,
        ),
        ("a:1:2 [0] net_ib.cc:1 NCCL WARN NET/IB : Got async event : local catastrophic error", True),
        ("[rank6]:[E ProcessGroupNCCL.cpp:563] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5)", True),
    ],
)
def test_which_warnings_are_errors(line, error):
    assert nccl_verdict(line)["error"] is error
