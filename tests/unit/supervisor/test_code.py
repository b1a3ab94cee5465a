import base64
import os
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import code as on_node
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.places import (
    code_folder,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor import code as packing
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.code import Code, find_folder
from tests.support.folders import contents_of
from tests.support.hosts import write_tree
from tests.support.options import refusal

PATHS = [
    "train.py",
    "a.log",
    "keep.log",
    "data/x",
    "data/keep.log",
    "src/data",
    "src/a.log",
    "src/deep/data/y",
    "b c",
]
RULES = [
    "*.log",
    "!keep.log",
    "data",
    "data/",
    "/data",
    "src/*",
    "!src/deep",
    "**/y",
    "b c",
    "# train.py",
    "deep/",
    "!*.log",
]


def shipped(folder, **options):
    return [file.path for file in Code(folder, **options).files]


def install(folder):
    archive = Code(folder).archive()
    on_node.install("run", archive["digest"], base64.b64decode(archive["content"]))
    return archive["digest"]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    outer=st.lists(st.sampled_from(RULES), max_size=4),
    inner=st.lists(st.sampled_from(RULES), max_size=2),
)
def test_it_ships_what_git_would_add(tmp_path, outer, inner):
    ignores = {".gitignore": "\n".join(outer), "src/.gitignore": "\n".join(inner)}
    write_tree(tmp_path, dict.fromkeys(PATHS, "") | ignores)
    subprocess.run(["git", "init", "-q", "."], cwd=tmp_path, check=True)
    untracked = "git -c core.excludesFile=/dev/null ls-files -z --others --exclude-standard"
    listed = subprocess.check_output(untracked.split(), cwd=tmp_path, text=True)
    assert sorted(shipped(tmp_path)) == sorted(listed.split("\0")[:-1])


def test_the_repositorys_rules_count_and_a_windows_gitignore_does_too(tmp_path):
    write_tree(
        tmp_path,
        {
            ".git/HEAD": "",
            "job/train.py": "",
            "job/key.env": "",
            "job/big.bin": "",
            "job/out/m": "",
        },
    )
    (tmp_path / ".gitignore").write_text("*.env\n")
    (tmp_path / "job/.gitignore").write_bytes(b"\xef\xbb\xbf*.bin\r\n\r\n.gitignore\r\n")
    assert shipped(tmp_path / "job", output="./out/") == ["train.py"]
    finding = refusal(Code(tmp_path / "job").require_script, "big.bin")
    assert "as .gitignore leaves it out" in finding.message


def test_a_new_version_replaces_what_was_shipped_and_leaves_what_the_script_wrote(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "node"))
    source = write_tree(
        tmp_path / "source", {"run.sh": "1", "old/gone.py": "", "state.json": "shipped"}
    )
    (source / "run.sh").chmod(0o700)
    (source / "link").symlink_to("run.sh")
    first = install(source)
    write_tree(code_folder("run"), {"out/model": "trained", "state.json": "changed by the script"})
    os.utime(source / "run.sh", (0, 0))
    assert Code(source).digest() == first

    (source / "old/gone.py").unlink()
    (source / "old").rmdir()
    write_tree(source, {"run.sh": "2", "old": "now a file"})
    second = install(source)
    assert not on_node.is_installed("run", first)
    assert on_node.is_installed("run", second)
    written = {"out/model": b"trained", "state.json": b"changed by the script"}
    assert contents_of(code_folder("run")) == written | {
        "run.sh": b"2",
        "link": b"2",
        "old": b"now a file",
    }
    assert os.access(code_folder("run") / "run.sh", os.X_OK)
    on_node.uninstall("run")
    assert contents_of(code_folder("run")) == written


def test_what_the_script_wrote_is_moved_aside_if_a_new_version_needs_its_name(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "node"))
    source = write_tree(tmp_path / "source", {"init.pt": "shipped", "dropped.pt": "shipped"})
    install(source)
    write_tree(code_folder("run"), dict.fromkeys(["init.pt", "dropped.pt", "last.pt"], "trained"))
    (source / "dropped.pt").unlink()
    install(write_tree(source, {"init.pt": "newer", "last.pt": "an old copy"}))
    assert contents_of(code_folder("run")) == {
        "init.pt": b"newer",
        "last.pt": b"an old copy",
        "dropped.pt": b"trained",
    }
    (aside,) = code_folder(".run.aside").iterdir()
    assert contents_of(aside) == {"init.pt": b"trained", "last.pt": b"trained"}


def test_a_huge_folder_is_refused_unread_and_names_what_is_large(tmp_path):
    write_tree(tmp_path, {"train.py": "", "data/shard": ""})
    os.truncate(tmp_path / "data/shard", 1000 * packing.MOST_BYTES)
    finding = refusal(Code, tmp_path)
    assert (finding.code, "data (50.0 GB" in finding.message) == ("too_large", True)


@pytest.mark.parametrize(
    ("folders", "complaint"), [([], "has no code folder"), (["a", "b"], "could be")]
)
def test_a_relative_folder_must_be_found_once(tmp_path, folders, complaint):
    write_tree(tmp_path, {f"{each}/job/train.py": "" for each in folders})
    assert complaint in refusal(find_folder, "job", [tmp_path / "a", tmp_path / "b"]).message
