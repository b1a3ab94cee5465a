import itertools
import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import disk, flusher, incoming
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.access import Access
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.holding import Holding
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.pinning import pinned
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.plan import Item, Plan
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.store import Store
from tests.support.hosts import write_tree


class Killed(BaseException):
    pass


@pytest.fixture
def store(tmp_path, monkeypatch):
    # It would write out the whole machine's disk.
    monkeypatch.setattr(disk, "flush", lambda _: None)
    store = Store(str(tmp_path / "my data"))
    store.create()
    return store


def stage(store, content):
    arriving = incoming.Incoming(store.incoming, Plan(content, {"a": Item(len(content), content)}))
    write_tree(arriving.root, {"a": content})
    arriving.accept("a")
    store.commit(arriving.root, arriving.finish(Access(-1, -1, 0o644)))
    store.prune(0)


def test_dest_is_whole_whichever_step_is_the_last(store, monkeypatch):
    stage(store, "v0")
    for steps in itertools.count():
        countdown = iter(range(steps))

        def dying(real, countdown=countdown):
            def step(*arguments, **keywords):
                if next(countdown, None) is None:
                    raise Killed
                return real(*arguments, **keywords)

            return step

        before, finished = (store.dest / "a").read_text(), True
        with monkeypatch.context() as patched:
            for name in ("rename", "replace", "symlink", "unlink", "rmdir"):
                patched.setattr(os, name, dying(getattr(os, name)))
            try:
                stage(store, f"v{steps + 1}")
            except Killed:
                finished = False
        assert (store.dest / "a").read_text() in (before, f"v{steps + 1}")
        assert not Holding.of(store, rehash=True).damaged
        if finished:
            break
    assert steps > 5
    assert [path for path in store.versions.iterdir() if path.is_dir()] == [store.current()]


@pytest.mark.parametrize(
    ("tag", "rebooted", "kept"), [("t1", False, True), ("t2", False, False), ("t1", True, False)]
)
def test_a_file_without_a_hash_is_resumed_only_if_nothing_can_have_changed_it(
    store, monkeypatch, tag, rebooted, kept
):
    first = incoming.Incoming(store.incoming, Plan("", {"a": Item(1, "t1")}))
    first.resume()
    write_tree(first.root, {"a": "x"})
    if rebooted:
        monkeypatch.setattr(flusher, "_boot_id", lambda: "another")
    second = incoming.Incoming(store.incoming, Plan("", {"a": Item(1, tag)}))
    second.resume()
    assert ("a" in second.have, (second.root / "a").exists()) == (kept, kept)


@pytest.mark.parametrize(
    ("name", "content"),
    [("flushed.json", ""), ("flushed.json", '{"format": 1, "time": "soon"}'), ("plan", "rubbish")],
)
def test_damaged_notes_of_an_earlier_transfer_only_cost_its_files(store, name, content):
    plan = Plan("", {"a": Item(1, "t1")})
    first = incoming.Incoming(store.incoming, plan)
    first.resume()
    write_tree(first.root, {"a": "x"})
    (store.incoming / name).write_text(content)
    second = incoming.Incoming(store.incoming, plan)
    second.resume()
    assert second.missing(plan.items) == ["a"]


def test_a_run_keeps_the_version_that_it_began_with(store):
    stage(store, "v1")
    pins, version = {}, store.current()
    assert pinned(f"--data={store.dest}/train", pins) == f"--data={version}/train"
    assert pinned(f"{store.dest}-other /etc", pins) == f"{store.dest}-other /etc"
    with Path(version / "a").open():
        os.unlink(store.dest)
        store.dest.symlink_to(store.versions / "later")
        assert pinned(str(store.dest), pins) == str(version)


def test_a_commit_that_was_cut_short_does_not_push_out_the_previous_version(store, monkeypatch):
    stage(store, "v1")
    first, replace = store.current(), Path.replace
    with monkeypatch.context() as patched:
        patched.setattr(
            Path, "replace", lambda link, to: [][0] if to == store.dest else replace(link, to)
        )
        with pytest.raises(IndexError):
            stage(store, "v2")
    assert len(store.prune(1)) == 1
    assert [path for path in store.versions.iterdir() if path.is_dir()] == [first]
