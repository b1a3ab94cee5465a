"""Whether a repair is at work, with real processes and locks."""

import multiprocessing
import time

import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.owners import (
    LEASE_HOURS,
    owners_here,
)


@pytest.fixture(autouse=True)
def _state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def work(pipe):
    with owners_here(take_over=False, check_mode=False) as owners:
        pipe.send(owners.me())
        time.sleep(60)


def test_one_on_this_controller_is_at_work_until_it_is_killed_even_with_take_over():
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    other = forking.Process(target=work, args=(theirs,), daemon=True)
    other.start()
    owner = ours.recv()
    with owners_here(take_over=True, check_mode=False) as owners:
        assert owners.is_at_work(owner)
        other.kill()
        other.join()
        assert not owners.is_at_work(owner)


@pytest.mark.parametrize(
    ("hours_silent", "take_over", "at_work"),
    [(1, False, True), (1, True, False), (LEASE_HOURS + 1, False, False)],
)
def test_one_on_another_controller_has_a_lease(hours_silent, take_over, at_work, tmp_path):
    seen_at = time.time() - hours_silent * 3600
    owner = {"controller": "other", "lock_offset": 1, "name": "ci", "seen_at": seen_at}
    with owners_here(take_over=take_over, check_mode=True) as owners:
        assert owners.is_at_work(owner) == at_work
    assert list(tmp_path.iterdir()) == []
