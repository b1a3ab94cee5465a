from pathlib import Path

import pytest

from tests.lab.cgroups import ROOT, delegating_ancestor, own_folders
from tests.lab.errors import LabError


def test_hybrid_hierarchies_with_joined_controllers():
    mountinfo = (
        "30 1 0:1 / /sys/fs/cgroup rw - tmpfs tmpfs rw\n"
        "31 30 0:2 / /sys/fs/cgroup/cpu,cpuacct rw shared:3 - cgroup cgroup rw,cpu,cpuacct\n"
        "32 30 0:3 /box /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "33 30 0:4 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    )
    assert own_folders("2:cpuset:/box/b\n1:cpu,cpuacct:/a\n0::/c\n", mountinfo) == {
        ROOT / "cpu,cpuacct": ROOT / "cpu,cpuacct/a",
        ROOT / "cpuset": ROOT / "cpuset/b",
        ROOT / "unified": ROOT / "unified/c",
    }


def test_v2_has_one_hierarchy():
    mountinfo = "30 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate\n"
    assert own_folders("0::/user.slice/a.scope\n", mountinfo) == {
        ROOT: Path("/sys/fs/cgroup/user.slice/a.scope")
    }


def test_v2_uses_the_nearest_cgroup_that_passes_the_controllers_on(tmp_path):
    for folder, controllers in {".": "cpu memory pids", "a": "memory pids", "a/b": ""}.items():
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "cgroup.subtree_control").write_text(controllers)
    assert delegating_ancestor(tmp_path / "a/b", tmp_path) == tmp_path
    with pytest.raises(LabError, match="enable those with"):
        delegating_ancestor(tmp_path / "a/b", tmp_path / "a")
