"""What the agent sees of real PyTorch ranks, under torchrun and gloo."""

import sys
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.protocol import (
    members_of,
)
from tests.support.observed_ranks import AS_RANK_3, ObservedAttempt, functions_in, is_in

SCRIPT = Path(__file__).parents[1] / "support/hanging_script.py"
SAVER, LOADING, ELSEWHERE, WAITER = range(4)
ORDERS = {SAVER: "save", LOADING: "loader_gil", ELSEWHERE: "other_collective"}
SPAWNING = """
import time, torch
def collate_slowly(batch):
    time.sleep(1000)
if __name__ == "__main__":
    options = {"collate_fn": collate_slowly, "multiprocessing_context": "spawn"}
    list(torch.utils.data.DataLoader([1], num_workers=1, **options))
"""


@pytest.fixture(scope="module")
def attempt(tmp_path_factory):
    """One job, in which each rank does something else."""
    folder = tmp_path_factory.mktemp("orders")
    for rank, kind in ORDERS.items():
        (folder / str(rank)).write_text(kind)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=4"]
    on_loopback = ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    with ObservedAttempt(folder) as attempt:
        attempt.start([*torchrun, *on_loopback, SCRIPT, "--orders", folder, "--seconds=1000"])
        yield attempt


def waits(rank):
    return any(group["waits_in"] for group in rank["groups"])


def busy_loaders(rank):
    return [child for child in rank["children"] if child["stack"]]


def test_each_rank_tells_the_collective_that_it_waits_in(attempt):
    waiter = attempt.rank_when(WAITER, lambda rank: is_in("backward")(rank) and waits(rank))
    (world,) = waiter["groups"]
    assert (world["name"], world["backend"], members_of(world)) == ("0", "gloo", [0, 1, 2, 3])
    collective = world["waits_in"]
    assert (collective["name"], collective["sizes"]) == ("all_reduce", [[18]])
    assert collective["number"] == world["enqueued"] == world["completed"] + 1

    elsewhere = attempt.rank_when(ELSEWHERE, lambda rank: is_in("barrier")(rank) and waits(rank))
    side, its_world = elsewhere["groups"]
    assert (side["name"], side["waits_in"]["name"], side["enqueued"]) == ("1", "barrier", 1)
    assert (its_world["waits_in"], its_world["enqueued"]) == (None, world["completed"])


def test_a_rank_that_saves_shows_work_and_one_that_waits_shows_none(attempt):
    waiter = attempt.rank_when(WAITER, lambda rank: is_in("backward")(rank) and waits(rank))
    written = attempt.rank_when(SAVER, is_in("save"))["work"]["main_written"]
    attempt.rank_when(SAVER, lambda rank: rank["work"]["main_written"] > written + (8 << 20))

    before, after = waiter["work"], attempt.rank_when(WAITER, waits)["work"]
    assert (after["read"], after["written"]) == (before["read"], before["written"])
    assert after["cpu"] - before["cpu"] < 0.1


def test_a_forked_loader_worker_that_holds_the_gil_gives_its_stack(attempt):
    def has_settled(rank):
        stacks = [functions_in(child["stack"]) for child in busy_loaders(rank)]
        return len(stacks) == 1 and stacks[0][-1] == "gil_sleep"

    rank = attempt.rank_when(LOADING, has_settled)
    stuck, idle = rank["children"]
    assert functions_in(stuck["stack"])[0] == "_worker_loop"
    assert (stuck["is_loader"], stuck["is_idle"], idle["is_idle"]) == (True, False, True)
    assert (stuck["is_trapped"], idle["is_trapped"]) == (True, False)
    assert is_in("_next_data")(rank)


def test_a_spawned_loader_worker_gives_its_stack(tmp_path):
    def is_collating(rank):
        return any("collate_slowly" in functions_in(each["stack"]) for each in busy_loaders(rank))

    (tmp_path / "train.py").write_text(SPAWNING)
    with ObservedAttempt(tmp_path) as attempt:
        attempt.start([sys.executable, "train.py"], **AS_RANK_3)
        (worker,) = busy_loaders(attempt.rank_when(3, is_collating))
    assert (worker["is_loader"], worker["stack"]["frames"][-1]["line"]) == (True, 4)
