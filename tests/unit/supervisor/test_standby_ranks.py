"""Standby ranks in real processes, under a small stand-in for PyTorch and its torchrun."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import processes
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import (
    agent,
    free_memory,
    next_keeper,
    standby,
)
from tests.lab.processes import wait_until
from tests.support.hosts import write_tree
from tests.support.standby_job import TELL, await_standby_rank, rank_like, told_in

TORCH = {
    "torch/__init__.py": "from . import _C, version",
    "torch/_C.py": "def _cuda_init(): open('context', 'w')\n_cuda_getDeviceCount = _cuda_init",
    "torch/version.py": "",
    "torch/distributed/elastic/multiprocessing/api.py": """
import subprocess
class SubprocessHandler:
    _stdout = _stderr = None
    def _popen(self, args, env):
        return subprocess.Popen(args, env=env, start_new_session=True)
""",
    "torch/distributed/run.py": """
import os, sys
from .elastic.multiprocessing.api import SubprocessHandler
def main():
    env = {**os.environ, "LOCAL_RANK": "0", "RANK": "3"}
    sys.exit(SubprocessHandler()._popen((sys.executable, "-u", *sys.argv[2:]), env).wait())
""",
}
# Each import of it leaves a line, with what it has read of the environment.
NUMPY = """
import os, sys
seen = [os.environ.get(name) for name in ("RANK", "LOCAL_RANK", "HF_HOME")]
print(os.getpid(), file=open("imports", "a"), flush=True)
print("a warning at import", file=sys.stderr)
"""
SCRIPT = "import torch\nfrom numpy import seen\n"


class Job:
    def __init__(self, folder):
        self.work = folder / "work"
        self.packages = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": folder}))
        self.torchrun = folder / "torchrun"
        self.log = folder / "log"
        self.words = ["train.py", "--lr", "1"]
        self.env = {
            "PYTHONUSERBASE": str(folder),
            "PYTHONPATH": str(self.packages),
            "PYTHONDONTWRITEBYTECODE": "1",
            "MASTER_PORT": "1",
        }
        self.warm = None
        write_tree(self.packages, {**TORCH, "numpy.py": NUMPY})
        write_tree(self.work, {"train.py": SCRIPT + TELL})
        self.torchrun.write_text(
            f"#!{sys.executable}\nfrom torch.distributed.run import main\nmain()\n"
        )
        self.torchrun.chmod(0o755)

    @property
    def command(self):
        return [str(self.torchrun), "--node_rank=0", *self.words]

    def run_plainly(self):
        env = {**os.environ, **self.env}
        log = subprocess.check_output(self.command, env=env, cwd=self.work, text=True)
        (self.work / "imports").unlink(missing_ok=True)
        return told_in(log)

    def stand_by(self, rank=None):
        if rank is None:
            env = {**os.environ, **self.env, "LOCAL_RANK": "0", "RANK": "3"}
            rank = {"args": [sys.executable, "-u", *self.words], "env": env}
        job = {"torchrun": str(self.torchrun), "env": self.env, "chdir": str(self.work)}
        self.warm = standby.warm_up(job, [rank])
        return await_standby_rank(self.warm)

    def launch(self, exit_code=0, **env):
        self.log.touch()
        go = standby.go_for(self.command, env, str(self.work), str(self.log))
        assert standby.set_off(self.warm, go)
        assert self.warm.wait(120) == exit_code, self.log.read_text()
        return told_in(self.log.read_text())

    def has_imported(self):
        return (self.work / "imports").exists()


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    if job.warm:
        job.warm.kill()
        job.warm.wait()
        job.warm.stdin.close()


@pytest.mark.parametrize("words", [["train.py", "a b"], ["-m", "mine.train", "--lr=1"]])
def test_a_script_cannot_tell_that_its_rank_stood_by(job, words):
    own = {"__init__.py": '"""Mine."""', "train.py": f"from . import model\n{SCRIPT}{TELL}"}
    write_tree(job.work / "mine", {**own, "model.py": "import numpy\nopen('ran', 'w')"})
    job.words = words
    first = job.run_plainly()
    job.env["MASTER_PORT"] = "29500"
    plain = job.run_plainly()
    (job.work / "ran").unlink(missing_ok=True)

    pid = job.stand_by(rank_like(first))
    assert job.has_imported()
    assert not (job.work / "ran").exists()
    assert processes.variable_of(pid, "LOCAL_RANK") is None
    assert Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n"

    assert job.launch() == {**plain, "pid": pid}
    assert (job.work / "imports").read_text() == f"{pid}\n"
    assert job.log.read_text().count("a warning at import") == 1


def test_a_variable_that_the_script_sets_first_is_seen_by_the_import(job):
    script = "import os, torch\nos.environ['HF_HOME'] = '/hf'\nfrom numpy import seen\n"
    write_tree(job.work, {"train.py": script + TELL})
    job.stand_by()
    assert job.launch()["seen"] == ["3", "0", "/hf"]


@pytest.mark.parametrize(
    "deed",
    [
        "import os; os.getenv('MASTER_PORT')",
        "import helper",
        "import torch; torch._C._cuda_init()",
        "import torch; torch._C._cuda_getDeviceCount()",
        "import sys; sys.path.insert(0, '/vendored')",
        "import os; assert 'launched' in os.listdir()",
    ],
)
def test_an_import_that_must_not_run_early_is_left_to_the_script(job, deed):
    write_tree(job.packages, {"scipy.py": f"{deed}\nprint('scipy is in')"})
    write_tree(job.work, {"helper.py": "open('ran', 'w')"})
    write_tree(job.work, {"train.py": f"{SCRIPT}import scipy{TELL}"})
    pid = job.stand_by()
    assert sorted(os.listdir(job.work)) == ["helper.py", "imports", "train.py"]
    assert len((job.work / "imports").read_text().split()) == 2  # it has started over

    (job.work / "launched").touch()
    assert job.launch()["pid"] == pid
    assert job.log.read_text().count("scipy is in") == 1
    assert (job.work / "context").exists() == ("cuda" in deed)


def test_an_import_that_leaves_a_process_running_ends_the_standby_and_that_process(job):
    pool = "import subprocess\nprint(subprocess.Popen(['sleep', '300']).pid, file=open('pid', 'w'))"
    write_tree(job.packages, {"scipy.py": pool})
    write_tree(job.work, {"train.py": f"{SCRIPT}import scipy{TELL}"})
    assert job.stand_by() is None
    worker = int((job.work / "pid").read_text())
    wait_until(lambda: not processes.is_alive(worker), "the worker lives on")


@pytest.mark.parametrize(
    ("first_line", "is_early"), [("from torch import version", True), ("import os", False)]
)
def test_sympy_is_imported_for_a_script_that_begins_with_pytorch(job, first_line, is_early):
    write_tree(job.packages, {"sympy.py": NUMPY})
    write_tree(job.work, {"train.py": f"{first_line}\nprint()\n{TELL}"})
    pid = job.stand_by()
    assert job.has_imported() == is_early
    assert job.launch()["pid"] == pid


def test_a_package_that_is_no_known_library_is_not_imported(job):
    write_tree(job.packages, {"ourlab.py": "import numpy\nopen('ran', 'w')"})
    write_tree(job.work, {"train.py": "import ourlab" + TELL})
    job.stand_by()
    assert sorted(os.listdir(job.work)) == ["imports", "train.py"]


CHANGES = {
    "script": lambda job, _pid: write_tree(job.work, {"train.py": "seen = 'new'" + TELL}),
    "library": lambda job, _pid: (job.packages / "numpy.py").write_text("seen = 'new'"),
    "shadow": lambda job, _pid: write_tree(job.work, {"numpy.py": "seen = 'new'"}),
    "package": lambda job, _pid: (job.packages / "apex").mkdir(),
    "arguments": lambda job, _pid: job.words.append("--resume"),
    "death": lambda _job, pid: os.kill(pid, signal.SIGKILL),
}


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change_the_rank_starts_plainly(job, change):
    pid = job.stand_by()
    CHANGES[change](job, pid)
    told = job.launch()
    assert told["pid"] != pid
    assert (told["seen"] == "new") == (change in ("script", "library", "shadow"))


def test_a_rank_whose_environment_has_changed_starts_plainly(job):
    job.stand_by()
    assert job.launch(HF_HOME="/hf")["seen"] == ["3", "0", "/hf"]


def test_the_exit_code_and_the_traceback_are_the_scripts(job):
    write_tree(job.work, {"train.py": f"{SCRIPT}{TELL}1 / 0"})
    pid = job.stand_by()
    assert job.launch(exit_code=1)["pid"] == pid
    assert job.log.read_text().count('  File "') == 1


def test_a_rank_whose_torchrun_has_gone_ends_and_runs_nothing(job):
    write_tree(job.work, {"train.py": f"{SCRIPT}open('ran', 'w')"})
    pid = job.stand_by()
    job.warm.stdin.close()
    job.warm.wait(60)
    while processes.is_alive(pid):
        os.sched_yield()
    assert not (job.work / "ran").exists()


def test_the_users_own_sitecustomize_is_not_run_by_a_standby_rank(job):
    note = "import os\nif 'LOCAL_RANK' in os.environ: open('ran', 'w')"
    write_tree(job.work / "site", {"sitecustomize.py": note})
    job.env["PYTHONPATH"] += f":{job.work}/site"
    assert job.stand_by() is None
    assert not (job.work / "ran").exists()
    job.launch()
    assert (job.work / "ran").exists()


def test_the_limit_of_a_cgroup_further_up_counts(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 1000 kB\nMemAvailable: 650 kB\n",
        "proc/self/cgroup": "0::/user/session\n",
        "sys/fs/cgroup/user/session/memory.max": "max\n",
    }
    write_tree(tmp_path, files)
    assert free_memory.beyond_reserve(tmp_path) == 500 * 1024
    limited = {"max": "1000", "current": "950", "stat": "active_file 20\ninactive_file 30"}
    write_tree(tmp_path / "sys/fs/cgroup/user", {f"memory.{k}": v for k, v in limited.items()})
    assert free_memory.beyond_reserve(tmp_path) == -50


@pytest.fixture
def keepers(monkeypatch):
    """Stand-ins for the keepers, in the order in which they were started."""
    started = []

    class Keeper:
        def __init__(self, _bundle, attempt_id, wait_as=None):
            self.attempt_id = attempt_id
            self.ranks = len(wait_as["ranks"]) if wait_as else 0
            self.is_dismissed = False
            started.append(self)

        def is_alive(self):
            return True

        def dismiss(self):
            self.is_dismissed = True

    monkeypatch.setattr(next_keeper, "Keeper", Keeper)
    monkeypatch.setattr(next_keeper, "_next_ranks", lambda *_ids: ["a rank"])
    monkeypatch.setattr(free_memory, "beyond_reserve", lambda: 8 << 30)
    return started


def test_standby_ranks_go_when_memory_gets_short(keepers, monkeypatch):
    keeper = next_keeper.NextKeeper("bundle")
    for free in (8 << 30, 1, -1, -1, 8 << 30):
        monkeypatch.setattr(free_memory, "beyond_reserve", lambda free=free: free)
        if keeper.is_wanted():
            keeper.start("run-1", {})
    assert [each.ranks for each in keepers] == [1, 0]


@pytest.mark.usefixtures("keepers")
def test_after_standby_ranks_that_made_no_step_the_ranks_start_plainly():
    keeper = next_keeper.NextKeeper("bundle")
    ranks_taken = []
    for number, has_stepped in enumerate([False, True, False, False], start=1):
        keeper.start(f"run-{number}", {})
        ranks_taken.append(keeper.take(f"run-{number + 1}", has_stepped=has_stepped).ranks)
    assert ranks_taken == [1, 1, 0, 1]


def test_turning_standby_off_ends_the_one_that_waits(keepers, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    sender = {"run": "run", "run_id": "run", "owner": "me", "check_mode": False}
    node = agent.Agent(sender, "bundle", None)
    for is_on in (True, False):
        node._stand_by("run-1", {"standby": is_on, "wrapper": [], "env": {}})
    assert [each.is_dismissed for each in keepers] == [True]


def test_the_next_ranks_have_the_variables_of_a_new_connection(monkeypatch):
    login = {"SSH_CLIENT": "old", "SSH_AUTH_SOCK": "old", "LANG": "C"}
    environments = {1: login, 2: {**login, "LOCAL_RANK": "0", "LANG": "the job's"}}
    monkeypatch.setattr(next_keeper, "keeper_of", lambda _id: 1, raising=False)
    monkeypatch.setattr(processes, "ranks_of", lambda _id: [2])
    monkeypatch.setattr(processes, "environment_of", environments.get)
    monkeypatch.setattr(processes, "command_of", lambda _pid: ["python"])
    with mock.patch.dict(os.environ, {"SSH_CLIENT": "new", "LANG": "C"}, clear=True):
        (rank,) = next_keeper._next_ranks("run-1", "run-2")
    assert rank["env"] == {
        "SSH_CLIENT": "new",
        "LANG": "the job's",
        "LOCAL_RANK": "0",
        "GPUFLEET_ATTEMPT_ID": "run-2",
        "TORCHELASTIC_RUN_ID": "run-2",
    }
