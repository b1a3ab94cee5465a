"""A whole save is never rolled back, and half of one is never taken for whole."""

import asyncio
import os
import subprocess

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import processes
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.catalog import (
    Catalog,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import observed
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.files import NodeFiles
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.observed import (
    counters,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.timeouts import within
from tests.support.folders import Cluster, blob, in_folder, in_loop, in_place

pytestmark = pytest.mark.usefixtures("quick_snapshots")


async def after_one_save(tmp_path, **shape):
    cluster = Cluster(tmp_path, **shape)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    await cluster.until(lambda: cluster.catalog.shapes, cluster.step)
    return cluster


async def save_unseen(cluster, files, host="a"):
    cluster.following.cancel()
    await asyncio.gather(cluster.following, return_exceptions=True)
    await cluster.step()
    cluster.write(host, files)
    await cluster.step()


@in_loop
async def test_a_save_made_while_all_hosts_were_cut_off_is_judged_at_the_restart(tmp_path):
    cluster = await after_one_save(tmp_path)
    await save_unseen(cluster, in_place(2))
    cluster.nodes.down |= {"a", "b"}
    await cluster.end("node_lost")
    cluster.nodes.down.clear()
    cluster.restart()
    await cluster.launch()
    assert (cluster.files("b"), cluster.codes()) == (in_place(2), [])


@in_loop
async def test_a_save_made_after_the_journal_was_lost_is_judged_at_the_next_launch(tmp_path):
    cluster = await after_one_save(tmp_path)
    await save_unseen(cluster, in_place(2))
    note = {
        "identity": {},
        "launch": 1,
        "code": None,
        "datasets": {},
        "hosts": ["a", "b"],
        "started": cluster.attempt.started,
        "checkpoint_folder": str(cluster.folder("a")),
    }
    NodeFiles("run").record({"id": cluster.journal.attempt_id(cluster.attempt), "note": note})
    del cluster.cells
    cluster.journal.attempts, cluster.journal.checkpoints = [], Catalog("out")
    cluster.new_supervisor()
    await cluster.guard.before_launch(["a", "b"])
    assert (cluster.files("b"), cluster.codes()) == (in_place(2), [])


@in_loop
async def test_a_save_that_nothing_vouches_for_after_a_reboot_is_a_warning(tmp_path):
    cluster = await after_one_save(tmp_path)
    await save_unseen(cluster, in_place(2))
    observed.forget_earlier(cluster.journal.attempt_id(cluster.attempt))
    await cluster.end()
    await cluster.launch()
    assert (cluster.aside("a"), cluster.codes()) == (
        in_place(2),
        ["progress_lost", "checkpoint_moved_aside"],
    )


@in_loop
async def test_the_loss_of_a_host_that_only_logs_costs_no_save(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1), b={"rank1.log": b"hello\n"})
    await save_unseen(cluster, in_place(2))
    cluster.lose("b")
    await cluster.end("node_lost")
    await cluster.launch("as")
    assert cluster.files("s") == in_place(2) | {"rank1.log": b"hello\n"}


@in_loop
async def test_the_loss_of_the_first_host_of_a_shared_folder_costs_no_save(tmp_path):
    cluster = await after_one_save(tmp_path, shared=True)
    await save_unseen(cluster, in_place(2))
    cluster.lose("a")
    await cluster.end("node_lost")
    await cluster.launch("sb")
    assert (cluster.files("s"), cluster.codes()) == (in_place(2), [])


@pytest.mark.parametrize(
    ("requests_answered", "restored"),
    [
        pytest.param(0, {}, id="before the second look"),
        pytest.param(1, in_place(1), id="before the commit"),
    ],
)
@in_loop
async def test_a_file_of_a_capture_that_was_never_committed_is_not_taken_for_new(
    tmp_path, requests_answered, restored
):
    cluster = Cluster(tmp_path, shared=True)
    await cluster.launch()
    cluster.nodes.lose_after_next_capture("a", requests_answered)
    await cluster.step()
    cluster.write("a", in_place(1))
    await cluster.until(lambda: cluster.nodes.down, cluster.step)
    await cluster.step()
    cluster.write("a", {"model.pt": b"torn"})
    cluster.lose("a")
    await cluster.end("node_lost")
    await cluster.launch("sb")
    assert cluster.files("s") == restored


@in_loop
async def test_half_of_a_save_that_was_captured_does_not_cost_the_unseen_save_before_it(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch(follow=False)
    await cluster.step()
    cluster.write("a", in_folder(1, "model", "optimizer"))
    await cluster.step()
    cluster.write("a", in_folder(2, "model"))
    cluster.nodes.services["a"].capture(version=None, obsolete=[], written=True)
    await cluster.end()
    await cluster.launch()
    assert cluster.files("b") == in_folder(1, "model", "optimizer")


@in_loop
async def test_shards_that_come_one_by_one_are_no_save_until_the_last(tmp_path):
    cluster = Cluster(tmp_path, hosts="abc")
    await cluster.launch("abc")
    await cluster.save(**{host: in_folder(1, f"rank{rank}") for rank, host in enumerate("abc")})
    for rank, host in enumerate("ab"):
        cluster.write(host, in_folder(2, f"rank{rank}"))
        await asyncio.sleep(0.7)
    await cluster.end()
    await cluster.launch("abc")
    assert cluster.files("c") == in_folder(1, "rank0", "rank1", "rank2")


@in_loop
async def test_an_unseen_save_does_not_make_the_next_half_whole(tmp_path):
    cluster = await after_one_save(tmp_path)
    await save_unseen(cluster, in_place(2))
    await cluster.step()
    cluster.write("a", {"model.pt": blob("m3")})
    cluster.cells[counters.EXITED] = 1
    await cluster.end("user_error")
    await cluster.launch()
    assert cluster.files("b") == in_place(1)


@in_loop
async def test_a_write_that_failed_near_its_end_is_no_save(tmp_path):
    cluster = await after_one_save(tmp_path)
    cluster.write("a", in_place(2) | {"optimizer.pt": blob("o2")[:-50]})
    cluster.cells[counters.EXITED] = 1
    await cluster.end("disk_full")
    await cluster.launch()
    assert cluster.files("b") == in_place(1)


@pytest.mark.parametrize("first_save_has_a_gap", [False, True])
@in_loop
async def test_steps_do_not_confirm_half_of_a_save_in_the_background(
    tmp_path, first_save_has_a_gap
):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    if first_save_has_a_gap:
        await cluster.save(a={"model.pt": blob("m1")})
        await cluster.save(a={"optimizer.pt": blob("o1")})
    else:
        await cluster.save(a=in_place(1))
    cluster.write("a", {"model.pt": blob("m2")})
    await cluster.train(0.2)
    await cluster.end()
    await cluster.launch()
    assert cluster.files("b") == in_place(1)


@pytest.mark.parametrize("in_new_folders", [False, True])
@in_loop
async def test_saves_that_have_become_smaller_and_come_quickly_are_taken(tmp_path, in_new_folders):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a={"model-0": blob(0), "config": blob("config")})
    before = cluster.catalog.last_number
    for step in range(1, 5):
        cluster.write("a", {f"model-{step * in_new_folders}": blob(step)})
        await cluster.train(0.25)
    assert cluster.catalog.last_number > before


@in_loop
async def test_a_file_that_another_host_has_open_in_a_shared_folder_is_waited_for(
    tmp_path, monkeypatch
):
    cluster = await after_one_save(tmp_path, shared=True)
    before, attempt_id = cluster.catalog.last_number, cluster.journal.attempt_id(cluster.attempt)
    with (
        open(cluster.folder("b") / "optimizer.pt", "ab") as shard,
        open(cluster.folder("b") / "b.log", "ab") as log,
    ):
        marked = os.environ | {processes.MARK: attempt_id}
        rank = subprocess.Popen(["sleep", "30"], stdout=shard, stderr=log, env=marked)
    members = processes.members
    monkeypatch.setattr(
        processes, "members", lambda mark: members(mark) if cluster.nodes.asked == "b" else {}
    )
    try:
        cluster.write("a", in_place(2))
        await cluster.train(0.7)
        assert cluster.catalog.last_number == before
    finally:
        rank.kill()
        rank.wait()
    await cluster.until(lambda: cluster.catalog.last_number > before)


@pytest.mark.parametrize("meddling", ["copy", "chmod"])
@in_loop
async def test_a_file_copied_or_touched_on_another_host_yields_to_the_scripts_next(
    tmp_path, meddling
):
    cluster = await after_one_save(tmp_path)
    await cluster.end("stopped")
    cluster.restart()
    for host in "ab" if meddling == "copy" else "":
        cluster.write(host, in_place("by hand"))
    await cluster.launch()
    if meddling == "chmod":
        (cluster.folder("b") / "model.pt").chmod(0o666)
        await cluster.train(0.8)
    await cluster.save(a=in_place(2))
    await cluster.end()
    await cluster.launch()
    assert cluster.files("a") == cluster.files("b") == in_place(2)


@in_loop
async def test_a_write_between_two_attempts_is_no_wish_of_the_users(tmp_path):
    cluster = await after_one_save(tmp_path)
    await cluster.end()
    cluster.write("a", {"model.pt": b"late"})
    await cluster.launch()
    assert (cluster.files("b"), cluster.aside("a")) == (in_place(1), {"model.pt": b"late"})


@in_loop
async def test_an_error_in_new_code_rejects_no_save(tmp_path):
    cluster = await after_one_save(tmp_path)
    cluster.write("a", in_place(2))
    cluster.cells[counters.EXITED] = 1
    await cluster.end("stopped")
    cluster.restart()
    await cluster.launch()
    await cluster.end("user_error", "NameError: name 'lr' is not defined")
    await cluster.launch()
    assert (cluster.files("b"), cluster.codes()) == (in_place(2), [])


@in_loop
async def test_a_large_file_that_is_rewritten_all_the_time_prevents_no_snapshot(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()

    async def draw():
        for count in range(10**6):
            cluster.write("b", {"samples.png": blob(count, 400_000)})
            await asyncio.sleep(0.01)

    drawing = asyncio.ensure_future(draw())
    await cluster.save(a={"model.pt": blob(1, 3_000_000)})
    drawing.cancel()
    await cluster.end()
    await cluster.launch()
    assert cluster.files("b")["model.pt"] == blob(1, 3_000_000)


@in_loop
async def test_a_checkpoint_in_wandbs_folder_is_no_log(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(
        a={"wandb/run-1/files/model.pt": blob(1), "wandb/run-1/files/config.yaml": b"lr: 1"}
    )
    await cluster.end()
    await cluster.launch()
    assert list(cluster.files("b")) == ["wandb/run-1/files/model.pt"]


@in_loop
async def test_a_folder_that_cannot_be_seen_is_a_finding_until_it_can(tmp_path):
    cluster = await after_one_save(tmp_path)
    cluster.nodes.down.add("b")
    await cluster.until(cluster.codes)
    assert [(each.code, each.host) for each in cluster.journal.findings] == [
        ("checkpoint_unsafe", "b")
    ]
    cluster.nodes.down.clear()
    await cluster.until(lambda: not cluster.codes())


@in_loop
async def test_a_cancellation_is_not_lost_when_the_answer_comes_with_it():
    answer = asyncio.get_running_loop().create_future()
    waiting = asyncio.ensure_future(within(5, answer))
    await asyncio.sleep(0)
    answer.set_result(None)
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
