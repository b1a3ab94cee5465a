"""What the observer and the inspector make of the recorder's entries, dumps and mount tables."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs import protocol
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.node import (
    asking,
    waits,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.observer.gpufleet_observer import (  # noqa: E501
    groups,
)

MOUNTS = """\
22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
30 22 0:40 / /mnt/data rw - autofs systemd-1 rw
31 30 0:41 / /mnt/data rw shared:7 master:2 - nfs4 filer:/data rw,hard
32 31 8:2 / /mnt/data/cache rw - xfs /dev/sdb rw
"""


def entry(name, collective, p2p=0, state="completed"):
    """As NCCL's recorder writes one, by PyTorch's source. No GPU has made these."""
    return {
        "process_group": ["5", "mesh_pp"],
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": collective,
        "p2p_seq_id": p2p,
        "is_p2p": name.startswith(("send", "recv")),
        "state": state,
        "retired": False,
        "input_sizes": [[8, 2]] * 100,
        "time_created_ns": 10**9,
    }


def group_of(*entries):
    (group,) = groups.groups_in(list(entries), {"5": [1, 9, 17]}, now=4 * 10**9)
    return group


def test_a_rank_that_runs_ahead_of_its_gpu_waits_in_the_oldest_collective():
    group = group_of(
        entry("all_gather", 6),
        entry("reduce_scatter", 7, state="started"),
        entry("all_reduce", 8, state="scheduled"),
    )
    assert (group["enqueued"], group["completed"], group["ranks"]) == (8, 6, [[1, 18, 8]])
    assert group["waits_in"] == protocol.Collective(
        name="reduce_scatter", number=7, is_p2p=False, sizes=[[8, 2]] * 4, age=3
    )


def test_a_batch_of_sends_and_receives_ends_with_its_last_entry():
    batch = [entry("send 0->1", 2, 1, "scheduled"), entry("coalesced", 2, 1)]
    assert group_of(*batch)["waits_in"] is None
    stuck = [entry("recv 0<-1", 2, 2, "scheduled"), entry("coalesced", 2, 2, "started")]
    group = group_of(*batch, *stuck)
    assert (group["enqueued"], group["completed"]) == (2, 2)
    assert (group["waits_in"]["name"], group["waits_in"]["is_p2p"]) == ("recv 0<-1", True)


@given(st.lists(st.integers(0, 40), unique=True))
def test_ranges_give_back_the_members(ranks):
    assert protocol.members_of({"ranks": groups.as_ranges(ranks)}) == sorted(ranks)


@given(
    st.lists(
        st.text('Thread 0x\\"')
        | st.sampled_from(["Thread 0x1", '  File "\\xe4", line ??? in \\U0001f600'])
    )
)
def test_any_dump_gives_a_main_stack(lines):
    assert asking.stacks_in("\n".join(lines), main_thread=1)[0]["thread"] == "MainThread"


@pytest.mark.parametrize(
    ("path", "mount"),
    [
        ("/mnt/data", "/mnt/data (nfs4)"),
        ("/mnt/data/a/b.bin", "/mnt/data (nfs4)"),
        ("/mnt/data/cache/b.bin", None),
        ("/mnt/database", None),
    ],
)
def test_a_file_lies_on_the_innermost_and_latest_mount(path, mount):
    assert waits.mount_of(path, MOUNTS) == mount
