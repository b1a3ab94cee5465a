"""The supervisor's guard in virtual time, with a cluster and hosts that a test scripts."""

import asyncio
import json
import os
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import holds, kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.cordons import (
    cluster,
    holder,
    lookout,
    views,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.cordons.closures import (
    Closures,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.cordons.guard import (
    CordonGuard,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.cordons.monitor import (
    CordonMonitor,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.notifier import Notifier
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from tests.support.clusters import node, pod
from tests.support.fake_api import FakeApi
from tests.support.virtual_time import run_in_virtual_time
from tests.unit.supervisor.test_placeholder import OPTIONS

CORDONED = {"phrase": "cordoned", "fix": "Uncordon it."}


class World:
    """A run that trains on a, with the spare s. It also plays the guard's `Nodes`."""

    def __init__(self):
        self.api = FakeApi(node=[node("a"), node("s")])
        self.reach = "good"  # or "refused", or "hung"
        self.held_at = {"a": 0, "s": 0}
        self.signalled_at = {}
        self.pods_made = []
        self.out = []
        self.told = []
        self.settings = {
            "hosts": ["a"],
            "usable_spares": ["s"],
            "holds": {"a": "/h", "s": "/h"},
            "ignore_preflight": [],
            "env": {},
            "webhook": None,
        }
        self.journal = Journal("run", "id", {}, attempts=[Attempt(1, ["a"], 0)])
        self.folder = RunFolder("run")
        self.folder.create()

    def playbook(self, closed=(), **rules):
        ignored = dict.fromkeys(("ignore_cordons", "ignore_nccl_check", "ignore_burn_check"), False)
        view = {
            "access": self.api.whereabouts(),
            "rules": ignored | rules,
            "nodes": {"a": "a", "s": "s"},
            "placeholder": OPTIONS,
            "closed": dict.fromkeys(closed, CORDONED),
        }
        views.store(self.folder, view)
        os.utime(views.path_of(self.folder), (time.time(), time.time()))

    def start_supervisor(self):
        self.guard = CordonGuard(
            self.folder, self.journal, self, Notifier(self.journal, self.settings)
        )
        attempt = self.journal.attempts[0]
        scene = SimpleNamespace(
            cordons=self.guard, journal=self.journal, attempt=attempt, tell=self.told.append
        )
        self.monitor = CordonMonitor(scene)
        self.working = asyncio.ensure_future(self.guard.work(lambda: self.out))

    async def seconds(self, seconds):
        """Returns the codes of the monitor's findings after so long."""
        for _ in range(seconds):
            await asyncio.sleep(1)
            assert not self.working.done(), self.working.result()
            if self.journal.open_attempt:
                report = {"hold": self._hold_of("a")}
                self.monitor.note(
                    SimpleNamespace(host="a", report=report, received_at=time.monotonic())
                )
            findings = self.monitor.findings(0)
        return [finding.code for finding in findings]

    def cordon(self, name, is_cordoned=True):
        self.api.merge(kinds.NODE, name, {"spec": {"unschedulable": is_cordoned}})

    def signal(self, host):
        self.signalled_at[host] = time.monotonic() + 0.001

    def evict_old_placeholder(self, name):
        """One of an earlier release gives no signal."""
        made = holds.pod(name, holds.pod_spec(name, {}, "/h", OPTIONS), {}, OPTIONS)
        made["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:30Z"
        made["status"] = {"conditions": [{"reason": "EvictionByEvictionAPI"}]}
        self.api.add(kinds.POD, made)
        return made["metadata"]["name"]

    async def off_loop(self, call):
        while self.reach == "hung":
            await asyncio.sleep(1)
        if self.reach == "refused":
            raise FleetError("api_unreachable", "It is down.", "Wait.")
        return call()

    def with_new_connections(self):
        return self

    async def close(self):
        pass

    async def ask_if_there(self, host, call):
        if call.name == "hold":
            self.held_at[host] = time.monotonic()
            return "/h"
        if call.name == "let_go":
            del self.held_at[host]
        return self._hold_of(host)

    def _hold_of(self, host):
        ago = None
        if self.signalled_at.get(host, 0) > self.held_at.get(host, 0):
            ago = time.monotonic() - self.signalled_at[host]
        return {"is_held": host in self.held_at, "signalled_ago": ago}


@pytest.fixture
def play(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    world = World()
    monkeypatch.setattr(lookout, "off_loop", world.off_loop)
    monkeypatch.setattr(holder, "off_loop", world.off_loop)
    monkeypatch.setattr(cluster, "connect", lambda _access: world.api)
    monkeypatch.setattr(
        cluster, "hold", lambda _api, _run, name, *_: world.pods_made.append(name) or []
    )

    def played(story, **view):
        async def whole():
            world.playbook(**view)
            world.start_supervisor()
            await world.seconds(1)
            await story(world)

        run_in_virtual_time(whole())

    return played


def test_a_cordon_under_ranks_is_a_warning_and_no_drain(play):
    async def story(world):
        world.cordon("a")
        assert await world.seconds(7) == ["node_closed"]
        assert (world.guard.closed(), world.guard.drained()) == ({"a": "cordoned"}, set())
        assert "a" in world.held_at
        world.cordon("a", False)
        assert await world.seconds(7) == []

    play(story)


def test_a_placement_sees_a_cordon_of_a_moment_ago(play):
    async def story(world):
        world.cordon("s")
        await world.guard.refresh()
        assert world.guard.closed() == {"s": "cordoned"}

    play(story)


@pytest.mark.parametrize("how", ["signal", "evict_old_placeholder"])
def test_a_drain_lasts_until_the_node_opens(play, how):
    async def story(world):
        world.cordon("a")
        evicted = getattr(world, how)("a")
        assert await world.seconds(7) == ["node_drained"]
        world.api.delete(kinds.POD, evicted, "ml")
        world.guard.note_no_move("No spare is fit.")
        assert await world.seconds(60) == ["node_drained"]
        assert world.guard.drained() == {"a"}
        (told,) = world.told
        assert told.message.endswith("No spare is fit.")
        world.cordon("a", False)
        assert await world.seconds(7) == []

    play(story)


def test_a_deletion_is_no_drain_after_a_later_cordon_or_for_a_later_supervisor(play):
    async def story(world):
        world.signal("a")
        assert await world.seconds(3) == []
        world.cordon("a")
        assert await world.seconds(7) == ["node_closed"]
        world.working.cancel()
        world.playbook(closed="a")
        world.start_supervisor()
        assert await world.seconds(7) == ["node_closed"]

    play(story)


def test_an_ignored_cordon_closes_nothing_but_an_eviction_under_it_does(play):
    async def story(world):
        world.cordon("a")
        world.signal("a")
        assert await world.seconds(7) == []
        assert world.guard.closed() == {}
        world.evict_old_placeholder("a")
        assert await world.seconds(7) == ["node_drained"]
        assert world.guard.closed() == {"a": "being drained"}

    play(story, ignore_cordons=True)


def test_a_closed_spare_is_let_go_and_held_again_once_its_gpus_are_free(play):
    async def story(world):
        world.cordon("s")
        await world.seconds(7)
        assert list(world.held_at) == ["a"]
        world.api.add(kinds.POD, pod("theirs", on="s"))
        world.cordon("s", False)
        await world.seconds(7)
        assert world.guard.closed() == {"s": "in use by pod default/theirs"}
        world.api.delete(kinds.POD, "theirs", "default")
        await world.seconds(30)
        assert (world.guard.closed(), world.pods_made) == ({}, ["s"])
        assert "s" in world.held_at

    play(story)


def test_a_spare_that_was_busy_at_the_launch_stays_closed_through_an_outage(play):
    async def story(world):
        world.api.add(kinds.POD, pod("probe", on="s"))
        del world.held_at["s"]
        await world.seconds(12)
        world.reach = "refused"
        await world.seconds(30)
        assert world.guard.closed() == {"s": "in use by pod default/probe"}
        world.api.delete(kinds.POD, "probe", "default")
        world.reach = "good"
        await world.seconds(45)
        assert (world.guard.closed(), world.pods_made) == ({}, ["s"])

    play(story)


def test_a_host_that_is_out_is_held_only_while_it_has_ranks(play):
    async def story(world):
        world.out = ["a"]
        await world.seconds(7)
        assert "a" in world.held_at
        world.journal.attempts[0].ended = 1
        await world.seconds(2)
        assert "a" not in world.held_at

    play(story)


@pytest.mark.parametrize("reach", ["refused", "hung"])
def test_an_outage_blocks_nothing_and_the_last_look_holds(play, reach):
    async def story(world):
        world.cordon("s")
        await world.seconds(7)
        world.reach = reach
        began = time.monotonic()
        for _ in range(10):
            await world.guard.refresh()
        assert time.monotonic() - began < 5
        assert await world.seconds(330) == []
        assert world.guard.closed() == {"s": "cordoned"}
        assert [each.code for each in world.journal.findings] == ["cordons_unseen"]
        world.reach = "good"
        await world.seconds(30)
        assert world.journal.findings == []

    play(story)


def test_without_the_cluster_a_signal_is_told_and_the_next_playbook_explains_it(play):
    async def story(world):
        world.reach = "refused"
        await world.seconds(7)
        world.signal("a")
        world.signal("s")
        assert await world.seconds(12) == ["placeholder_evicted"]
        assert (list(world.guard.closed()), world.guard.drained()) == (["s"], set())
        assert list(world.held_at) == ["a"]
        world.playbook(closed="a")
        assert await world.seconds(2) == ["node_drained"]
        assert world.guard.closed() == {"a": "cordoned"}

    play(story)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["open", "cordoned", "evicted", "signal"]), max_size=12))
def test_a_drain_is_a_cordon_and_a_placeholders_end_since_the_node_was_last_open(events):
    closures = Closures()
    since_open = set()
    for at, event in enumerate(events):
        since_open.add(event)
        if event == "signal":
            closures.note_signal("a", at)
        elif event == "open":
            since_open.clear()
            closures.note_look(["a"], cluster.Look({}, set(), set()), at)
        else:
            evicted = {"a"} if event == "evicted" else set()
            closures.note_look(["a"], cluster.Look({"a": CORDONED}, {"a"}, evicted), at)
        is_drained = "evicted" in since_open or since_open >= {"cordoned", "signal"}
        assert bool(closures.drained()) == is_drained
        assert closures.drained() <= closures.closed().keys()


def test_a_supervisor_keeps_to_the_playbooks_cluster_without_its_token(monkeypatch, tmp_path):
    def write_kubeconfig(current, port):
        config = {
            "current-context": current,
            "users": [{"name": "me", "user": {"token": "s3cr3t"}}],
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": "me"}} for name in "ab"
            ],
            "clusters": [
                {"name": "a", "cluster": {"server": f"http://127.0.0.1:{port}"}},
                {"name": "b", "cluster": {"server": "http://127.0.0.1:2"}},
            ],
        }
        (tmp_path / "config").write_text(json.dumps(config))

    write_kubeconfig("a", port=1)
    with monkeypatch.context() as playbook:
        playbook.chdir(tmp_path)
        playbook.setenv("KUBECONFIG", "config")
        access = Api().whereabouts()
    assert "s3cr3t" not in str(access)

    write_kubeconfig("b", port=1)
    assert cluster.connect(access).whereabouts()["server"] == "http://127.0.0.1:1"
    write_kubeconfig("a", port=3)
    with pytest.raises(FleetError, match="another server"):
        cluster.connect(access)
