"""The lab's cgroups: one in each hierarchy, with a child for the hub and one for each node."""

import errno
import json
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.lab import linux
from tests.lab.errors import KubeletError, LabError
from tests.lab.paths import write

ROOT = Path("/sys/fs/cgroup")
KUBELET_CONTROLLERS = {"cpu", "memory", "pids"}
REMOVAL_SECONDS = 30
CPU_PERIOD_MICROSECONDS = 100_000  # the kernel's default


@dataclass(frozen=True)
class Cgroup:
    """One cgroup in every hierarchy: its folder, by the hierarchy's mount point."""

    folders: dict[Path, Path]

    def save(self, state: Path) -> None:
        folders = {str(mount): str(folder) for mount, folder in self.folders.items()}
        write(state / "cgroup.json", json.dumps(folders))

    @classmethod
    def load(cls, state: Path) -> "Cgroup":
        record = state / "cgroup.json"
        folders = json.loads(record.read_text()) if record.exists() else {}
        return cls({Path(mount): Path(folder) for mount, folder in folders.items()})

    def child(self, name: str) -> "Cgroup":
        return Cgroup({mount: folder / name for mount, folder in self.folders.items()})

    def create(self) -> None:
        for mount, folder in self.folders.items():
            folder.mkdir()
            # In v1 a new cpuset is empty and admits nobody.
            if mount != ROOT and (folder / "cpuset.mems").exists():
                for name in ("cpuset.cpus", "cpuset.mems"):
                    (folder / name).write_text((folder.parent / name).read_text())

    def delegate(self) -> None:
        """In v2, hand the controllers down to the children. The cgroup must hold no process."""
        if folder := self.folders.get(ROOT):
            controllers = (folder / "cgroup.controllers").read_text().split()
            enabled = " ".join(f"+{name}" for name in controllers)
            (folder / "cgroup.subtree_control").write_text(enabled)

    def join(self) -> None:
        for folder in self.folders.values():
            (folder / "cgroup.procs").write_text("0")

    def limit_cpu(self, share: float | None) -> bool:
        """To this share of one CPU; None lifts the limit. False if no hierarchy can do that."""
        quota = round(share * CPU_PERIOD_MICROSECONDS) if share else None
        for folder in self.folders.values():
            for name, unlimited in (("cpu.max", "max"), ("cpu.cfs_quota_us", "-1")):  # v2, v1
                if (folder / name).exists():
                    (folder / name).write_text(str(quota or unlimited))
                    return True
        return False

    def become_root(self, new_root: Path) -> None:
        """Make this cgroup, which the caller is in, the top of a node's /sys/fs/cgroup."""
        linux.unshare(linux.CLONE_NEWCGROUP)
        top = new_root / ROOT.relative_to("/")
        if ROOT in self.folders:
            leaf = self.child("system")
            leaf.create()
            leaf.join()
            self.delegate()
        else:
            linux.mount("tmpfs", top, "mode=755")
            for alias in filter(Path.is_symlink, ROOT.iterdir()):  # such as cpu -> cpu,cpuacct
                (top / alias.name).symlink_to(alias.readlink())
        for mount, folder in self.folders.items():
            linux.bind(folder, top / mount.relative_to(ROOT))

    def destroy(self) -> None:
        """Kill every process in the cgroup and below it, and remove them all."""
        deadline = time.monotonic() + REMOVAL_SECONDS
        while busy := self._try_to_remove():
            if time.monotonic() > deadline:
                problem = f"the processes in {busy[0]} have not ended after {REMOVAL_SECONDS} s"
                raise LabError(f"{problem}; try again")
            time.sleep(0.02)

    def _try_to_remove(self) -> list[Path]:
        """Returns the folders that are still busy."""
        busy = []
        for top in self.folders.values():
            for folder in _subtree(top):
                if not _remove(folder):
                    busy.append(folder)
        return busy


def plan(name: str, *, for_kubelets: bool) -> Cgroup:
    """Choose a place for a new cgroup, under the caller's own where that can work."""
    memberships = Path("/proc/self/cgroup").read_text()
    mountinfo = Path("/proc/self/mountinfo").read_text()
    own = own_folders(memberships, mountinfo)
    if not own:
        raise LabError(f"no cgroup hierarchy is mounted under {ROOT}")
    if ROOT in own and for_kubelets:
        own[ROOT] = delegating_ancestor(own[ROOT], ROOT)
    return Cgroup(own).child(name)


def own_folders(memberships: str, mountinfo: str) -> dict[Path, Path]:
    """A process's folder in each mounted hierarchy, from its `cgroup` and `mountinfo` files."""
    folders = {}
    for line in mountinfo.splitlines():
        fields = line.split()
        mounted_part = fields[3]
        mount = Path(fields[4])
        kind = fields[-3]
        options = set(fields[-1].split(","))
        if kind not in ("cgroup", "cgroup2") or not mount.is_relative_to(ROOT):
            continue
        for membership in memberships.splitlines():
            _, controllers, path = membership.split(":", 2)
            if controllers:
                matches = set(controllers.split(",")) <= options
            else:
                matches = kind == "cgroup2"
            if matches and Path(path).is_relative_to(mounted_part):
                folders[mount] = mount / Path(path).relative_to(mounted_part)
    return folders


def delegating_ancestor(folder: Path, top: Path) -> Path:
    """In v2 a cgroup with processes cannot pass controllers on, so find the nearest that does."""
    for candidate in (folder, *folder.parents):
        if candidate.is_relative_to(top):
            enabled = (candidate / "cgroup.subtree_control").read_text().split()
            if KUBELET_CONTROLLERS.issubset(enabled):
                return candidate
    raise KubeletError(
        "they need the cpu, memory and pids cgroup controllers; enable those with: "
        f"echo +cpu +memory +pids > {top}/cgroup.subtree_control"
    )


def _subtree(top: Path) -> list[Path]:
    return [Path(folder) for folder, _, _ in os.walk(top, topdown=False)]


def _remove(folder: Path) -> bool:
    """Remove an empty cgroup; kill what is in a busy one."""
    try:
        folder.rmdir()
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        for pid in map(int, (folder / "cgroup.procs").read_text().split()):
            if pid:  # 0 stands for a process that this PID namespace cannot see
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        return False
    return True
