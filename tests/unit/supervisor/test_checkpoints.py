"""checkpoint_dir from the first look to the restore, on real files."""

import asyncio
import io
import os
import random
import shutil
import zipfile

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.catalog import (
    Catalog,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.protocol import (
    CHUNK_BYTES,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.recovery import (
    Unready,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.observed import (
    counters,
)
from tests.support.folders import Cluster, blob, contents_of, in_folder, in_loop, in_place

pytestmark = pytest.mark.usefixtures("quick_snapshots")


@in_loop
async def test_a_spare_gets_rank_0s_save_from_the_second_host(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    await cluster.save(a=in_place(2))
    assert cluster.catalog.safe_copy(0)["hosts"] == ["a", "b"]
    cluster.lose("a")
    await cluster.end("node_lost")
    await cluster.launch("sb")
    assert cluster.files("s") == cluster.files("b") == in_place(2)
    await cluster.until(lambda: cluster.catalog.newest["safe"])
    assert (cluster.catalog.safe_copy(0)["hosts"], cluster.codes()) == (["b", "s"], [])


@in_loop
async def test_a_save_that_is_torn_in_place_is_moved_aside(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    cluster.write("a", {"model.pt": blob("m2")})
    await asyncio.sleep(0.6)  # quiet for long enough, and still only half of a save
    await cluster.end()
    await cluster.launch()
    assert cluster.files("a") == cluster.files("b") == in_place(1)
    assert (cluster.aside("a"), cluster.codes()) == (
        {"model.pt": blob("m2")},
        ["checkpoint_moved_aside"],
    )


@in_loop
async def test_new_folders_shards_and_pruning(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_folder(9, "shard0", "meta"), b=in_folder(9, "shard1"))
    pruned = dict.fromkeys(in_folder(9, "shard0", "meta"))
    await cluster.save(a=in_folder(10, "shard0", "meta") | pruned, b=in_folder(10, "shard1"))
    cluster.write("a", in_folder(11, "shard0", "meta") | {"checkpoint-11/save.log": b"saving\n"})
    (cluster.folder("b") / "checkpoint-11").mkdir()
    await cluster.end()
    await cluster.launch("ba")
    whole = in_folder(10, "shard0", "shard1", "meta") | in_folder(9, "shard1")
    assert cluster.files("a") == cluster.files("b") == whole
    assert not any((cluster.folder(host) / "checkpoint-11").exists() for host in "ab")


@in_loop
async def test_a_save_followed_by_a_long_evaluation_is_safe_without_a_step(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    before = cluster.catalog.last_number
    cluster.write("a", in_place(2))
    await cluster.until(
        lambda: cluster.catalog.last_number > before and cluster.catalog.newest["safe"]
    )
    cluster.lose("a")
    await cluster.end("node_lost")
    await cluster.launch("sb")
    assert cluster.files("s") == in_place(2)


@pytest.mark.parametrize("torn", [{}, in_folder(4, "model")])
@in_loop
async def test_saves_made_while_no_supervisor_looked_are_not_rolled_back(tmp_path, torn):
    cluster = Cluster(tmp_path)
    await cluster.launch(follow=False)
    for step in (1, 2, 3):
        await cluster.step()
        cluster.write("a", in_folder(step, "model", "optimizer"))
        await cluster.step()
    cluster.write("a", torn)
    await cluster.end()
    await cluster.launch()
    assert sorted({name.split("/")[0] for name in cluster.files("b")}) == [
        f"checkpoint-{n}" for n in (1, 2, 3)
    ]
    assert (cluster.files("a"), cluster.aside("a")) == (cluster.files("b"), torn)


@in_loop
async def test_a_save_on_sigterm_is_kept(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    cluster.write("a", in_place(2))
    cluster.cells[counters.EXITED] = 1
    await cluster.end("stopped")
    await cluster.launch()
    assert cluster.files("b") == in_place(2)


@in_loop
async def test_a_zip_file_without_its_end_is_never_taken(tmp_path):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("weights", blob("w", 50_000))
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a={"model.pt": packed.getvalue()})
    cluster.write("a", {"model.pt": packed.getvalue()[:-30]})
    for _ in range(5):
        await cluster.step()
    await cluster.end()
    await cluster.launch()
    assert cluster.files("a") == {"model.pt": packed.getvalue()}


@pytest.mark.parametrize(
    ("name", "mode", "line"),
    [
        ("train.log", "ab", b"x\n"),
        ("events.out.tfevents.1.host", "ab", b"\0\1"),
        ("history", "ab", b"loss 1.5\n"),
        ("trace.bin", "ab", b"\0\1\2"),
        ("status.json", "wb", None),
    ],
)
@in_loop
async def test_a_file_that_changes_with_every_step_does_not_prevent_a_snapshot(
    tmp_path, name, mode, line
):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    cluster.folder("a").mkdir(exist_ok=True)

    async def chatter():
        for count in range(10**6):
            with open(cluster.folder("a") / name, mode) as file:
                file.write(line or b"%d" % (count % 7))
            await asyncio.sleep(0.01)

    chattering = asyncio.ensure_future(chatter())
    await cluster.save(a={"model.pt": blob(1, 300_000)})
    chattering.cancel()
    logged = cluster.files("a")[name]
    await cluster.end()
    await cluster.launch()
    assert cluster.files("b")["model.pt"] == blob(1, 300_000)
    if line:
        assert (cluster.files("a")[name], name in cluster.files("b")) == (logged, False)


@in_loop
async def test_each_node_rank_gets_back_its_own_file_of_a_common_name(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a={"shard": blob(0)}, b={"shard": blob(1)})
    await cluster.end()
    await cluster.launch("ba")
    assert (cluster.files("b"), cluster.files("a")) == ({"shard": blob(0)}, {"shard": blob(1)})


@in_loop
async def test_a_stale_copy_made_by_hand_yields_to_what_the_script_writes(tmp_path):
    cluster = Cluster(tmp_path)
    for host in "ab":
        cluster.write(host, in_place(0))
    await cluster.launch()
    await cluster.save(a=in_place(1))
    await cluster.end()
    await cluster.launch()
    assert cluster.files("b") == in_place(1)


@in_loop
async def test_only_what_changed_is_stored_and_two_saves_are_kept(tmp_path):
    frozen = bytes(CHUNK_BYTES)
    cluster = Cluster(tmp_path)
    await cluster.launch()
    inodes = set()
    for step in range(5):
        await cluster.save(a={"model.pt": frozen + blob(step)})
        inodes |= {
            (path.stat().st_ino, path.stat().st_mtime_ns)
            for path in cluster.chunks("b")
            if path.stat().st_size == CHUNK_BYTES
        }
    await cluster.end()
    await cluster.guard.after_run(["a", "b"])
    assert len(inodes) == 1
    assert [len(cluster.chunks(host)) for host in "ab"] == [1 + 2 + 2] * 2  # with each save's list


@in_loop
async def test_the_copy_goes_to_another_rack_even_if_only_a_spare_is_there(tmp_path):
    cluster = Cluster(tmp_path, racks={"a": "one", "b": "one", "s": "two"})
    await cluster.launch()
    await cluster.save(a=in_place(1))
    assert cluster.catalog.safe_copy(0)["hosts"] == ["a", "s"]


@in_loop
async def test_a_shared_folder_goes_to_no_other_host_and_a_torn_save_is_still_mended(tmp_path):
    cluster = Cluster(tmp_path, shared=True)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    await cluster.until(lambda: cluster.catalog.shared)
    assert cluster.catalog.safe_copy(0)["hosts"] == ["a"]
    cluster.write("a", {"model.pt": b"torn"})
    cluster.lose("a")
    await cluster.end("node_lost")
    await cluster.launch("sb")
    assert cluster.files("s") == in_place(1)
    await cluster.save(s=in_place(2))
    assert cluster.codes() == ["checkpoint_moved_aside"]


@in_loop
async def test_a_host_without_room_is_a_finding_and_the_save_is_still_copied(tmp_path, monkeypatch):
    real = shutil.disk_usage
    monkeypatch.setattr(
        shutil,
        "disk_usage",
        lambda path: real(path)._replace(free=5000) if path.parent.name == "a" else real(path),
    )
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    assert [(each.code, each.host) for each in cluster.journal.findings] == [
        ("checkpoint_disk_full", "a")
    ]
    assert len(cluster.chunks("a")) == 1  # the list alone
    cluster.write("a", {"model.pt": b"torn"})
    await cluster.end()
    await cluster.launch()
    assert cluster.files("a") == in_place(1)


@in_loop
async def test_a_damaged_chunk_is_fetched_from_the_other_host_and_else_an_earlier_save_is_used(
    tmp_path,
):
    def damage(host, content):
        (chunk,) = [path for path in cluster.chunks(host) if path.read_bytes() == content]
        chunk.write_bytes(bytes(len(content)))

    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    await cluster.save(a=in_place(2))
    damage("a", blob("m2"))
    cluster.write("a", {"model.pt": b"torn"})
    await cluster.end()
    await cluster.launch()
    assert cluster.files("a") == in_place(2)

    await cluster.save(a=in_place(3))
    damage("a", blob("m3"))
    damage("b", blob("m3"))
    cluster.write("a", {"model.pt": b"torn"})
    await cluster.end()
    with pytest.raises(Unready):
        await cluster.launch()
    await cluster.launch()
    assert (cluster.files("a"), cluster.files("b"), "progress_lost" in cluster.codes()) == (
        in_place(2),
        in_place(2),
        True,
    )


@in_loop
async def test_it_waits_rather_than_start_over(tmp_path):
    cluster = Cluster(tmp_path, spares="st")
    await cluster.launch()
    await cluster.save(a=in_place(1))
    cluster.lose("a")
    cluster.lose("b")
    await cluster.end("node_lost")
    with pytest.raises(Unready) as unready:
        await cluster.launch("st")
    assert "will not start over" in unready.value.problems[0].message
    cluster.nodes.down.remove("b")
    await cluster.launch("st")
    assert cluster.files("t") == in_place(1)


@in_loop
async def test_a_save_that_the_script_cannot_load_yields_to_the_one_before_but_not_to_nothing(
    tmp_path,
):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    await cluster.save(a=in_place(2))
    await cluster.end()
    for _ in range(2):
        await cluster.launch()
        await cluster.end("bad_checkpoint", "UnpicklingError")
    await cluster.launch()
    assert (cluster.files("b"), cluster.aside("a")) == (in_place(1), in_place(2))
    assert "checkpoint_rejected" in cluster.codes()
    await cluster.end("bad_checkpoint", "UnpicklingError")
    cluster.restart()
    await cluster.launch()
    assert cluster.files("b") == in_place(2)


@in_loop
async def test_what_is_changed_by_hand_before_a_restart_reaches_every_host(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    for step in (1, 2):
        await cluster.save(a=in_folder(step, "model"), b=in_folder(step, "rng"))
    await cluster.end("nan")
    shutil.rmtree(cluster.folder("a") / "checkpoint-2")
    cluster.write("a", {"config": b"lr=0.1"})
    cluster.restart()
    await cluster.launch()
    assert (
        cluster.files("a")
        == cluster.files("b")
        == in_folder(1, "model", "rng") | {"config": b"lr=0.1"}
    )


@in_loop
async def test_an_emptied_folder_is_filled_again_also_without_the_journal(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    os.symlink("model.pt", cluster.folder("a") / "latest")
    os.chmod(cluster.folder("a") / "model.pt", 0o640)
    await cluster.end("none")
    modified = (cluster.folder("a") / "model.pt").stat().st_mtime_ns
    shutil.rmtree(cluster.folder("a"))
    cluster.journal.checkpoints = Catalog("out")
    cluster.new_supervisor()
    await cluster.launch()
    restored = (cluster.folder("a") / "model.pt").stat()
    assert (restored.st_mtime_ns, restored.st_mode & 0o777) == (modified, 0o640)
    assert (os.readlink(cluster.folder("b") / "latest"), cluster.codes()) == (
        "model.pt",
        ["checkpoint_restored"],
    )


@in_loop
async def test_a_folder_that_is_emptied_under_a_live_run_gets_its_save_back(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    await cluster.save(a=in_place(1))
    saved = contents_of(cluster.folder("a"))
    for file in cluster.folder("a").iterdir():
        file.unlink()
    await cluster.train(1.5)
    await cluster.end()
    await cluster.launch()
    assert contents_of(cluster.folder("a")) == contents_of(cluster.folder("b")) == saved


@in_loop
async def test_a_folder_that_was_made_at_the_start_does_not_date_the_first_save(tmp_path):
    cluster = Cluster(tmp_path)
    await cluster.launch()
    (cluster.folder("a") / "lightning_logs").mkdir()
    for _ in range(5):
        await cluster.step()
    await cluster.save(a=in_place(1))
    assert cluster.catalog.newest["step"] == 6


@in_loop
async def test_a_second_run_is_refused_while_the_first_lives_and_never_prunes_its_snapshots(
    tmp_path,
):
    first, second = Cluster(tmp_path), Cluster(tmp_path, name="second")
    await first.launch()
    await first.save(a=in_place(1))
    with pytest.raises(Unready) as unready:
        await second.launch()
    assert unready.value.problems[0].code == "checkpoint_dir_busy"
    await first.end("stopped")
    await first.guard.after_run(["a", "b"])
    kept = contents_of(tmp_path / "a/.out.gpufleet/runs/run")
    await second.launch()
    for step in (2, 3, 4):
        await second.save(a=in_place(step))
    assert (second.codes(), contents_of(tmp_path / "a/.out.gpufleet/runs/run")) == (
        ["checkpoint_inherited"],
        kept,
    )


@pytest.mark.parametrize("seed", range(4))
@in_loop
async def test_after_any_faults_all_hosts_have_the_last_whole_save(tmp_path, seed):
    chance = random.Random(seed)
    cluster = Cluster(tmp_path, hosts="abc", spares="st")
    hosts = list("abc")
    await cluster.launch(hosts)
    for step in range(5):
        shards = [{f"rank{rank}.pt": blob(f"{step} {rank}")} for rank in range(3)]
        await cluster.save(**dict(zip(hosts, shards, strict=True)))
        for rank in chance.sample(range(3), chance.randrange(3)):
            cluster.write(
                hosts[rank], {f"rank{rank}.pt": blob("next", chance.choice([0, 900, 2000]))}
            )
        lost = chance.choice([None, *hosts])
        if lost:
            cluster.lose(lost)
        await cluster.end()
        if lost:
            hosts[hosts.index(lost)] = chance.choice(sorted(set("abcst") - set(hosts)))
        chance.shuffle(hosts)
        await cluster.launch(hosts)
        assert [cluster.files(host) for host in hosts] == [shards[0] | shards[1] | shards[2]] * 3
        cluster.nodes.down.clear()
        cluster.journal.suspects.clear()
