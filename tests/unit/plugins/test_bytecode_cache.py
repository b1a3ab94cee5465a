"""The cache of the module _call saves time, and nothing that befalls it changes a call."""

import errno
import os
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common.state import state_home
from ansible_collections.gpufleet.ops.plugins.modules import _call
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.bundle import bundle

BUNDLE = bundle("_common.foreign")
CODE = _call.compiled(BUNDLE)


@pytest.fixture
def folder():
    return state_home() / "bytecode"


def compiles(digest="digest", keep=True):
    """Whether a call had to. Either way it must get the right code."""
    with mock.patch.object(_call, "compiled", wraps=_call.compiled) as compiled:
        assert _call.cached(BUNDLE, digest, keep=keep) == CODE
    return compiled.called


def test_only_the_first_call_compiles(folder):
    assert [compiles(), compiles(), compiles("another")] == [True, False, True]
    assert folder.stat().st_mode & 0o777 == 0o700


def test_check_mode_reads_it_and_writes_nothing(folder):
    assert compiles(keep=False)
    assert not state_home().exists()
    compiles()
    assert not compiles(keep=False)
    assert compiles("another", keep=False)
    assert len(os.listdir(folder)) == 1


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(place=st.integers(0, 500), is_cut=st.booleans())
def test_a_damaged_file_is_made_again(folder, place, is_cut):
    compiles()
    (path,) = folder.iterdir()
    content = bytearray(path.read_bytes())
    if is_cut:
        del content[place:]
    else:
        content[place] ^= 1
    path.write_bytes(content)
    assert [compiles(), compiles()] == [True, False]


def test_a_folder_that_others_may_write_is_not_used(folder):
    compiles()
    folder.chmod(0o777)
    assert compiles()


def test_another_users_folder_is_neither_made_nor_used():
    as_another = mock.patch.object(os, "geteuid", return_value=os.geteuid() + 1)
    with as_another:
        compiles()
    assert not state_home().exists()
    compiles()
    with as_another:
        assert compiles()


@pytest.mark.parametrize("step", ["makedirs", "replace"])
def test_a_full_disk_only_costs_time(folder, step):
    with mock.patch.object(os, step, side_effect=OSError(errno.ENOSPC, "No space left")):
        assert compiles()
    assert list(folder.glob("*")) == []


def test_the_oldest_files_go(folder, monkeypatch):
    monkeypatch.setattr(_call, "_MOST_FILES", 2)
    for age, digest in enumerate("abc"):
        compiles(digest)
        os.utime(next(folder.glob(f"{digest}-*")), (age, age))
    assert sorted(name[0] for name in os.listdir(folder)) == ["b", "c"]
