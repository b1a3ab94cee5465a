"""The folder of compiled modules does not grow with each release."""

import os
import zipfile

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import bytecode

OLD = [f"{number:032x}" for number in range(5)]  # the oldest first


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(bytecode, "_MOST_FILES", 2)
    folder = tmp_path / "gpufleet" / bytecode.FOLDER
    folder.mkdir(parents=True)
    for second, name in enumerate(["notes.txt", f".{OLD[0]}.draft_1", *OLD]):
        (folder / name).touch()
        os.utime(folder / name, (second, second))
    return folder


def left_after_a_start(folder, *, may_write=True):
    before = set(os.listdir(folder))
    bundle = folder.parent / "bundle.pyz"
    with zipfile.ZipFile(bundle, "w") as archive:
        archive.writestr("new.py", "answer = 42")
    names = {}
    exec(bytecode._Importer(bundle, may_write)._code_of("new.py"), names)
    assert names["answer"] == 42
    return before.intersection(os.listdir(folder))


def test_only_the_oldest_of_our_own_files_go(folder):
    assert left_after_a_start(folder) == {"notes.txt", *OLD[-2:]}
    assert len(os.listdir(folder)) == 4


def test_check_mode_removes_nothing(folder):
    assert left_after_a_start(folder, may_write=False) >= set(OLD)


def test_another_users_folder_is_left_alone(folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert left_after_a_start(folder) >= set(OLD)


def test_a_link_to_a_folder_is_not_followed(folder):
    folder.symlink_to(folder.rename(folder.with_name("elsewhere")))
    assert left_after_a_start(folder) >= set(OLD)
