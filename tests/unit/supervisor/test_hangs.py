"""Who is named in a pause, from simulated inspections. test_hung_runs.py has whole runs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs import diagnosis
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.pause import Pause
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.waits import Waits
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.wording import (
    Account,
    nccl_says,
)
from tests.benchmarks.paused_ranks import (
    ASLEEP,
    RUNNING,
    PausedRank,
    group,
    parallel_job,
    stack_at,
    waiting,
)

THREE = range(3)
SPINNING = {"rates": {"main_cpu": 1}, "wait": RUNNING}
NAPPING = {**ASLEEP, "syscall": "clock_nanosleep"}
ON_DEAD_MOUNT = {**ASLEEP, "syscall": "openat", "path": "/data/7.bin", "mount": "/data (nfs4)"}
AWAITING_CHILD = {**ASLEEP, "wchan": "do_wait", "syscall": "wait4"}
RECEIVING = {**ASLEEP, "syscall": "recvfrom"}
FLUSHING = {**ASLEEP, "state": "D", "syscall": "fsync"}
IN_LOADER = ("utils/data/dataloader.py", "_try_get_data")
C10D = "distributed/distributed_c10d.py"


def worker(wait=ASLEEP, is_trapped=False):
    busy = {"is_loader": True, "is_idle": False, "is_trapped": is_trapped, "stack": stack_at(55)}
    return {"pid": 77, "name": "pt_data_worker", "wait": wait, **busy}


def judged(job, ranks_a_host=1, looks=10):
    """What a rank works at, or else the Account. A rank that is None has exited."""
    host_of = {rank: f"node{rank // ranks_a_host}" for rank in range(len(job))}
    hosts = list(dict.fromkeys(host_of.values()))
    pause = Pause(began_at=0)
    for at in range(0, 3 * looks, 3):
        seen = {host: [] for host in hosts}
        for rank, each in enumerate(job):
            if each:
                seen[host_of[rank]].append(each.inspected(rank, at))
        for host in hosts:
            pause.note(host, {"at": at, "ranks": seen[host], "nccl_view": None}, at, window=27)
    ranks = pause.ranks_on(hosts)
    waits = Waits(ranks)
    working = diagnosis.who_works(ranks, waits)
    if working:
        return working
    found = diagnosis.diagnosis_of(ranks, waits, exited=host_of.keys() - ranks.keys())
    return Account(found, ranks, waits, host_of, exiting=set())


def two_wait_for(**traits):
    waiter = waiting(group("default_pg", THREE, "all_reduce"))
    return [waiter, PausedRank([group("default_pg", THREE)], **traits), waiter]


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ({}, "waits, and does no work"),
        ({"lines": (10, 11), "wait": NAPPING, "rates": {"main_cpu": 0.1}}, "does no work"),
        ({"wait": NAPPING, "rates": {"main_read": 300, "read": 300}}, "does no work"),
        ({"rates": {"written": 5000, "children_cpu": 0.02}}, "does no work"),  # a metrics client
        ({"inside": ("subprocess.py", "wait"), "rates": {"written": 9}}, "does no work"),
        ({"wait": RECEIVING, "rates": {"network": 5000, "own_network": 300}}, "does no work"),
        ({"rates": {"network": 5000, "own_network": 5000, "flushed": 1e9}}, "does no work"),
        ({"wait": FLUSHING, "rates": {"flushed": 1e5}}, "is blocked in fsync"),
        ({**SPINNING, "in_empty_loop": True}, "spins in an empty loop"),
        ({**SPINNING, "answer": "signal"}, "holds the GIL"),
        ({"answer": "signal", "rates": {"main_written": 900, "written": 900}}, "holds the GIL"),
        ({**SPINNING, "uses_cuda": True}, "a wait for its GPU"),
        ({"answer": "silent", "wait": {**ASLEEP, "state": "T"}}, "was stopped"),
        ({"wait": ON_DEAD_MOUNT}, "openat of /data/7.bin, on the mount /data (nfs4)"),
        (
            {"inside": IN_LOADER, "children": [worker(RUNNING, True)], "rates": {"loaders_cpu": 1}},
            "worker 77, which is stuck at train.py:200 in <module> > train.py:55 in step",
        ),
        ({"inside": IN_LOADER, "children": [worker(ON_DEAD_MOUNT)]}, "on the mount /data"),
    ],
)
def test_the_rank_that_did_not_arrive_is_named_with_what_it_does(traits, words):
    account = judged(two_wait_for(**traits))
    assert account.host == "node1"
    assert account.message().startswith("Rank 1 on node1 is hung: it ")
    assert words in account.message()
    assert "2 ranks wait in all_reduce #36 of default_pg." in account.message()
    assert [each["ranks"] for each in account.stacks()] == [[1], [0, 2]]


@pytest.mark.parametrize(
    "traits",
    [
        SPINNING,  # a loop around one PyTorch call
        {**SPINNING, "uses_cuda": True, "spots": 3},  # an evaluation that waits for its GPU
        {**SPINNING, "uses_cuda": True, "lines": (10, 10, 10, 10, 10, 11)},
        {**SPINNING, "answer": "signal", "lines": (10, 11)},
        {"answer": "signal", "rates": {"main_cpu": 1, "page_faults": 9000}},  # one long unpickling
        {"lines": (10, 11, 12, 13)},
        {"rates": {"cpu": 1}},
        {"rates": {"children_cpu": 0.5}},
        {"rates": {"main_written": 10, "written": 10}},
        {"rates": {"written": 1e7}},
        {"rates": {"main_read": 2e4, "read": 2e4}, "wait": ON_DEAD_MOUNT},  # only slow
        {"rates": {"memory": 1e6}},
        {"rates": {"network": 1e6}},  # an upload over a plain socket
        {"wait": RECEIVING, "rates": {"own_network": 2000}},  # an evaluation that asks a server
        {"wait": AWAITING_CHILD, "rates": {"children_written": 2}},  # os.system, printing progress
        {"wait": FLUSHING, "rates": {"flushed": 2e8}},  # the end of a large save
        {"inside": IN_LOADER, "children": [worker(RUNNING)], "rates": {"loaders_cpu": 1}},
        {"wait": RUNNING, "rates": {"main_cpu": 0.02}},  # on a host that others keep busy
        {"children": [{**worker(RUNNING), "is_loader": False}], "rates": {"children_cpu": 0.02}},
    ],
)
def test_a_rank_that_visibly_works_is_not_hung(traits):
    assert judged(two_wait_for(**traits)).rank == 1


def test_the_upload_of_a_rank_that_waits_hides_no_hang():
    job = two_wait_for()
    job[0] = waiting(group("default_pg", THREE, "all_reduce"))
    job[0].rates["read"] = 1e8
    assert judged(job).host == "node1"


def test_ranks_that_poll_for_one_that_works_are_not_hung():
    assert judged([PausedRank(**SPINNING), PausedRank(), PausedRank()]).rank == 0


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), st.integers(0, 63))
def test_chains_of_waits_lead_to_the_culprit_across_groups(tensor, data, stages, number):
    culprit = number % (tensor * data * stages)
    account = judged(parallel_job(tensor, data, stages, culprit, PausedRank()), looks=2)
    assert (account.kind, account.host) == ("stuck", f"node{culprit}")


def test_2048_ranks_read_as_two_stacks():
    account = judged(parallel_job(8, 32, 8, 1234, PausedRank()), ranks_a_host=8, looks=2)
    message = account.message()
    assert message.startswith("Rank 1234 on node154 is hung")
    assert "wait in reduce_scatter #36 of dp1026 (31), all_reduce #36 of tp1232 (7)" in message
    assert "elsewhere, 2,007 more." in message
    assert "Stacks: 2,047 at train.py:80 in step, 1 at train.py:10 in step." in message
    assert len(message) < 500
    assert account.stacks()[0]["stack"][:2] == ["/code/train.py:200 in <module>", "..."]


def test_many_culprits_name_no_host_and_stay_short():
    world = range(400)
    job = [PausedRank([group("g", world)], lines=(rank,)) for rank in range(200)]
    account = judged(job + [waiting(group("g", world, "barrier"))] * 200, looks=2)
    assert account.host is None
    assert "Ranks 0, 1, 2 and 197 more on node0, node1, node2 and 197 more" in account.message()
    assert len(account.message()) < 500
    assert [each["count"] for each in account.stacks()] == [1] * 7 + [200]


def test_where_all_wait_in_one_collective_the_script_is_not_blamed():
    account = judged([waiting(group("default_pg", THREE, "all_reduce"))] * 3)
    assert (account.kind, account.host) == ("same", None)
    assert "All 3 ranks wait in all_reduce #36 of default_pg" in account.message()
    assert "The network or a GPU is likelier" in account.message()


def test_a_collective_that_hangs_within_one_host_names_it():
    inside = waiting(group("tp", range(2, 4), "all_gather"), group("dp", range(4)))
    outside = waiting(group("dp", range(4), "all_reduce"))
    account = judged([outside, outside, inside, inside], ranks_a_host=2)
    assert (account.kind, account.host) == ("same", "node1")


def test_a_gather_that_fills_memory_is_work():
    job = [waiting(group("g", THREE, "gather")) for _ in THREE]
    job[0].rates["memory"] = 1e8
    assert judged(job).how == "works in memory"


@pytest.mark.parametrize(
    "odd",
    [
        waiting(group("g", THREE, "broadcast")),
        waiting(group("g", THREE, "all_reduce", size=7)),
        waiting(group("g", THREE), group("side", THREE, "barrier")),
        waiting(group("g", THREE, "all_reduce", age=1), group("side", THREE, "barrier")),
        PausedRank([group("g", THREE)], inside=(C10D, "recv")),
    ],
)
def test_of_ranks_in_different_collectives_the_odd_one_is_named(odd):
    usual = waiting(group("g", THREE, "all_reduce"))
    account = judged([usual, usual, odd])
    assert (account.kind, account.host) == ("different", "node2")
    assert "The others: all_reduce [[1024]] #36 of g." in account.message()


def test_of_two_ranks_that_disagree_neither_is_named():
    account = judged([waiting(group("g", range(2), name)) for name in ("barrier", "broadcast")])
    assert (account.kind, account.host) == ("different", None)
    assert "barrier #36 of g (1), broadcast [[1024]] #36 of g (1)" in account.message()


def test_a_rank_that_has_exited_is_named():
    waiter = waiting(group("g", THREE, "all_reduce"))
    account = judged([waiter, None, waiter])
    assert account.host == "node1"
    assert account.message().startswith("Rank 1 on node1 has exited. 2 ranks wait in all_reduce")


@pytest.mark.parametrize(
    ("job", "host"),
    [
        ([PausedRank()], "node0"),
        ([PausedRank()] * 3, None),
        ([PausedRank(answer="signal")] * 3, None),
        ([PausedRank(), PausedRank(lines=(11,))], None),
        ([PausedRank(), PausedRank(lines=(11,)), PausedRank()], "node1"),
        ([PausedRank(), PausedRank(wait=ON_DEAD_MOUNT)], "node1"),
        ([PausedRank(inside=(C10D, "init_process_group")), PausedRank()], "node1"),
    ],
)
def test_without_a_flight_recorder_the_stacks_tell(job, host):
    account = judged(job)
    assert account.host == host
    assert account.message()


def test_nccl_is_quoted_for_its_errors_only():
    summary = "Job summary\n===========\n\n  Nodes  Processes\n      4          8\n\n"
    empty = "Errors\n======\n\nWarnings\n========\n"
    assert nccl_says(summary + empty) == "NCCL's own report names no fault."
    faulty = empty.replace("\n\n", "\n\nDEAD\n  1 job process is considered dead\n\n")
    assert "DEAD 1 job process is considered dead" in nccl_says(summary + faulty)
