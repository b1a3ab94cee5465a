"""Most hosts of a large run are not told of all the saves. No save is the less safe for it."""

import asyncio
import json
import shutil

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints import (
    briefing,
    snapshots,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.catalog import (
    Catalog,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.node import store
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.recovery import (
    Unready,
)
from tests.support.folders import Cluster, blob, in_loop

HOSTS = "abcd"


@pytest.fixture(autouse=True)
def one_recorder(monkeypatch, quick_snapshots):
    monkeypatch.setattr(briefing, "_RECORDERS", 1)


def shard(host, step):
    return {f"{host}.pt": blob(f"{host}{step}")}


async def after_saves(tmp_path, steps, writers=HOSTS):
    """Each save is taken by new agents, which remember only what is on their disks."""
    cluster = Cluster(tmp_path, hosts=HOSTS)
    await cluster.launch(HOSTS)
    for step in steps:
        cluster.nodes.services.clear()
        await cluster.save(**{host: shard(host, step) for host in writers})
    await cluster.end()
    await cluster.guard.after_run(list(HOSTS))
    return cluster


def lose_the_journal(cluster):
    cluster.journal.checkpoints = Catalog("out")
    cluster.new_supervisor()


def hosts_with_the_list(cluster):
    stores = {host: store.Store(cluster.folder(host), "run") for host in HOSTS}
    return "".join(host for host in HOSTS if stores[host].record()["saves"])


@in_loop
async def test_each_host_keeps_just_its_parts_and_copies_of_two_saves(tmp_path):
    cluster = await after_saves(tmp_path, [1, 2, 3])
    assert hosts_with_the_list(cluster) == "ab"
    assert [len(cluster.chunks(host)) for host in HOSTS] == [2 * 2 * 2] * 4  # with the lists

    cluster.lose("c")
    lose_the_journal(cluster)
    await cluster.launch("absd", follow=False)
    assert cluster.files("s") == {f"{host}.pt": blob(f"{host}3") for host in HOSTS}


@in_loop
async def test_whoever_can_give_the_save_also_knows_of_it(tmp_path):
    cluster = await after_saves(tmp_path, [1], writers="c")
    for host in "abcs":
        cluster.lose(host)
    lose_the_journal(cluster)
    await cluster.launch("d", follow=False)
    assert cluster.files("d") == shard("c", 1)


@in_loop
async def test_hosts_without_the_list_do_not_start_over_in_silence(tmp_path):
    cluster = await after_saves(tmp_path, [1])
    kept = cluster.chunks("d")
    for host in "abs":
        cluster.lose(host)
    lose_the_journal(cluster)
    with pytest.raises(Unready) as unready:
        await cluster.launch("cd")
    assert "will not start over" in unready.value.problems[0].message
    assert cluster.chunks("d") == kept

    cluster.nodes.down.clear()
    for host in "abs":  # they come back wiped
        shutil.rmtree(cluster.homes[host])
        cluster.homes[host].mkdir()
    await cluster.launch("cd", follow=False)
    assert cluster.codes() == ["progress_lost"]


@pytest.mark.parametrize(
    "content", [b'{"entries": {', b'{"entries": {"a": 1}, "format": 1}', b'{"entries": {\xff']
)
def test_a_file_of_the_script_that_begins_like_a_list_is_none(tmp_path, content):
    kept = store.Store(tmp_path / "out", "run")
    kept.open("id")
    chunk = store.digest_of(content)
    part_list = json.dumps({"entries": {"file": {"chunks": [chunk]}}, "format": 1}).encode()
    part_id = store.digest_of(part_list)
    kept.put(chunk, content, durable=False)
    kept.put(part_id, part_list, durable=False)
    kept.put(store.digest_of(b"stray"), b"stray", durable=False)

    assert kept.part_ids() == {part_id}
    kept.prune(obsolete=[])
    assert kept.chunks() == {part_id, chunk}
    kept.prune(obsolete=[part_id])
    assert kept.chunks() == set()
    kept.close()


@in_loop
async def test_a_copy_of_the_first_part_comes_with_the_list(tmp_path, monkeypatch):
    """The supervisor dies after the copies, and before it has told anybody who took them."""

    async def never(*_arguments):
        await asyncio.Event().wait()

    monkeypatch.setattr(snapshots.Snapshots, "_tidy", never)
    cluster = Cluster(tmp_path, hosts=HOSTS)
    await cluster.launch(HOSTS, follow=False)
    await cluster.step()
    cluster.write("c", shard("c", 1))
    await cluster.train(0.2)
    await cluster.end()
    copying = asyncio.ensure_future(cluster.guard.after_run(list(HOSTS)))
    await cluster.until(lambda: cluster.catalog.safe_copy(now=0))
    copying.cancel()

    for host in "abcs":
        cluster.lose(host)
    lose_the_journal(cluster)
    await cluster.launch("d", follow=False)
    assert cluster.files("d") == shard("c", 1)


@in_loop
async def test_an_adopted_run_keeps_its_saves_though_the_list_comes_late(tmp_path):
    cluster = Cluster(tmp_path, hosts=HOSTS)
    await cluster.launch(HOSTS)
    for step in (1, 2):
        await cluster.save(**{host: shard(host, step) for host in HOSTS})
    await cluster.train(0.2)
    cluster.following.cancel()
    last = cluster.catalog.newest

    cluster.nodes.down.update("abs")
    lose_the_journal(cluster)
    following = cluster.guard.while_training(cluster.attempt, lambda: None)
    cluster.following = asyncio.ensure_future(following)
    await cluster.train(0.1)
    cluster.nodes.down.clear()
    for host in HOSTS:
        cluster.write(host, shard(host, 3))

    def is_next_save_safe():
        newest = cluster.catalog.newest
        return newest and newest["safe"] and newest["parts"] != last["parts"]

    await cluster.until(is_next_save_safe, cluster.step)
    await cluster.end()
    assert last["parts"] in [save["parts"] for save in cluster.catalog.saves]
    assert cluster.catalog.last_number > last["number"]


@in_loop
async def test_an_old_list_is_not_taken_for_the_newest_when_an_adopted_attempt_ends(tmp_path):
    cluster = Cluster(tmp_path, hosts=HOSTS)
    await cluster.launch(HOSTS)
    await cluster.save(**{host: shard(host, 1) for host in HOSTS})
    old_list = json.loads(json.dumps(cluster.catalog.saves))
    await cluster.save(**{host: shard(host, 2) for host in HOSTS})
    await cluster.train(0.2)
    cluster.following.cancel()
    store.Store(cluster.folder("c"), "run").write_record({"saves": old_list})  # it missed the news

    cluster.nodes.down.update("abs")
    lose_the_journal(cluster)
    await cluster.end()
    await cluster.guard.after_run(list(HOSTS))
    cluster.nodes.down.clear()
    await cluster.launch(HOSTS, follow=False)
    assert cluster.codes() == []
    assert cluster.files("d") == {f"{host}.pt": blob(f"{host}2") for host in HOSTS}


@in_loop
async def test_the_numbers_go_on_after_a_list_was_lost(tmp_path):
    cluster = await after_saves(tmp_path, [1])
    last_number = cluster.catalog.last_number
    for host in "ab":
        shutil.rmtree(cluster.homes[host])
        cluster.homes[host].mkdir()
    cluster.lose("s")
    lose_the_journal(cluster)
    await cluster.launch("cd", follow=False)
    assert cluster.catalog.last_number >= last_number
