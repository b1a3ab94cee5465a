"""Shipping code, seeing runs, and what a cut, a lost journal or lost logs must not cost."""

import json
import shutil

import pytest

from tests.benchmarks.ordeal import kill_supervisor
from tests.lab.processes import wait_until
from tests.support.lab import codes, needs_root, running_lab
from tests.support.runs import SLEEP, Run, causes, webhook

BOTH = ["node1", "node2"]
SEGFAULTS_ON_NODE1 = """
import ctypes, socket, time
for step in range(1, 31):
    print("step", step, "loss 1.5")
    time.sleep(0.02)
if socket.gethostname() == "node1":
    ctypes.string_at(0)
"""
LEAKS_SECRETS = """
import os
print("step 7 loss 0.5")
raise ValueError(os.environ["DATABASE"] + os.environ["HF_TOKEN"])
"""
NOTES_SIGTERM = """
import os, signal, time
def note(*_):
    time.sleep(0.5)
    with open("/tmp/" + os.environ["GPUFLEET_RUN"], "w") as file:
        file.write("told")
    os._exit(0)
signal.signal(signal.SIGTERM, note)
"""
UNTIL_TOLD = """
import itertools, os, time
for step in itertools.count(1):
    print("step", step, "loss 0.25")
    if os.path.exists("/tmp/end-" + os.environ["GPUFLEET_RUN"]):
        break
    time.sleep(0.1)
"""
# Prints nothing, and saves at step 40. Its first attempt ends in a hang.
# With FORGET that is a crash instead, and it never resumes.
SILENT = """
import os, time, torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.AdamW(model.parameters())
os.makedirs("out", exist_ok=True)
start = 0
if os.path.exists("out/last.pt") and "FORGET" not in os.environ:
    optimizer.load_state_dict(torch.load("out/last.pt"))
    start = 40
for step in range(start + 1, 61):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    time.sleep(0.05)
    if step == 40:
        torch.save(optimizer.state_dict(), "out/last.pt")
if os.environ["GPUFLEET_ATTEMPT"] == "1":
    time.sleep(5 if "FORGET" in os.environ else 600)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "3", "--ssh-only")


@pytest.fixture
def run(lab):
    with Run(lab) as run:
        yield run


@pytest.fixture
def code(tmp_path):
    (tmp_path / "train.py").write_text(SILENT)
    return tmp_path


def train_silently(run, code, **options):
    """Runs SILENT to its end, through the fault of its first attempt."""
    shipped = {"command": ["train.py"], "code": str(code), "checkpoint_dir": "out"}
    return run.start("", **shipped, spares=["node2"], wait=True, **options)


def test_code_is_shipped_and_an_edit_takes_a_restart(lab, run, code):
    run.standby = True
    home = f".local/state/gpufleet/code/{run.name}"
    (code / "train.py").write_text(f"import words; open('said', 'a').write(words.WORD); {SLEEP}")
    (code / "words.py").write_text("WORD = 'one'")
    (code / "gone.py").touch()
    (code / "secret.env").touch()
    (code / ".gitignore").write_text("*.env\n")
    declared = run.options("", command=["train.py"], code=str(code), spares=["node3"])

    def playbook(**variables):
        command = ("ansible-playbook", "gpufleet.ops.train")
        return lab.ansible(*command, gpufleet_runs=[declared], **variables)

    def train(**variables):
        return playbook(**variables).succeeded().task("Launch the runs")["node1"]["results"][0]

    train()
    run.await_step()
    shipped = lab.on("node3", f"ls -A {home}").split()
    assert shipped == [".gitignore", "gone.py", "train.py", "words.py"]
    (code / "words.py").write_text("WORD = 'two'")
    (code / "gone.py").unlink()
    edited = train()
    assert edited["changed"] is False
    assert codes(edited) == ["run_differs"]
    lab.on("node1", f"kill -9 {' '.join(run.processes())}")
    run.await_step(2)

    assert train(gpufleet_restart=run.name)["changed"]
    run.await_step(3)
    declared["restart"] = True  # standing in the inventory, it leaves an unchanged run alone
    assert not train()["changed"]
    digests = [each["code_digest"] for each in train(gpufleet_restart=run.name)["attempts"]]
    run.await_step(4)
    assert digests[0] == digests[1] != digests[2] == digests[3]
    assert lab.on("node1", f"cat {home}/said") == "oneonetwotwo"
    assert lab.on("node3", f"cd {home}; ls; cat words.py") == "train.py\nwords.py\nWORD = 'two'"

    misspelt = playbook(gpufleet_restart="x")
    assert misspelt.status == 2
    assert "No run or job is named x" in misspelt.output


def test_a_silent_hang_is_ended_and_a_resume_is_no_lost_progress(run, code):
    result = train_silently(run, code, stall_timeout=6)
    spans = [(each["cause"], each["first_step"], each["last_step"]) for each in result["attempts"]]
    assert spans == [("stall", 1, 60), ("none", 41, 60)]
    assert codes(result) == []
    assert result["checkpoint"]["hosts"] == BOTH
    assert result["goodput"] > 0


def test_a_script_that_does_not_resume_is_reported_and_its_save_is_kept(lab, run, code):
    with webhook(lab, events=3) as (url, events):
        result = train_silently(run, code, env={"FORGET": 1}, webhook=url)
    (finding,) = result["findings"]
    assert finding["code"] == "progress_lost"
    assert finding["host"] == "node1"
    assert [each["event"] for each in events] == ["restart", "progress_lost", "done"]
    kept_in = finding["message"].split()[-3]
    assert lab.on("node1", f"ls {kept_in}") == "last.pt\n"


def test_a_host_that_keeps_segfaulting_yields_to_a_spare_with_a_warning(run):
    result = run.start(SEGFAULTS_ON_NODE1, spares=["node2"], wait=True)
    assert [each["hosts"] for each in result["attempts"]] == [["node1"], ["node1"], ["node2"]]
    assert result["faulty_hosts"] == {"node1": "killed"}
    assert codes(result) == ["checkpoint_at_risk", "progress_lost"]


def test_runs_are_listed_and_their_logs_shown_without_secrets(lab, run):
    env = {"HF_TOKEN": "t0ken-" + "x" * 500, "DATABASE": "postgres://me:pa55word@db/runs"}
    run.start(LEAKS_SECRETS, hosts=BOTH, env=env, max_restarts=0, wait=True)
    listed, log, stranger = lab.series(
        "localhost",
        "supervised_run_info",
        {},
        {"name": run.name, "host": "node2", "log_lines": 200},
        {"name": run.name, "host": "node3"},
    )
    statuses = {each["name"]: each["status"] for each in listed["runs"]}
    assert statuses[run.name] == "gave_up"
    assert "step 7" in log["log"]
    assert codes(stranger) == ["bad_option"]

    status = lab.ansible("ansible-playbook", "gpufleet.ops.status").succeeded()
    table = status.task("Runs")["localhost"]["msg"]
    assert [run.name, "gave_up", "7", "0.5"] in [line.split()[:4] for line in table]

    everything = json.dumps([listed, log, table, run.journal()])
    everything += (run.folder / "supervisor.log").read_text()
    assert "ValueError: postgres://me:********@db/runs********" in everything
    for secret in ("pa55word", "t0ken", "xxxx"):
        assert secret not in everything


def test_a_cut_from_all_hosts_ends_nothing_and_repeats_nothing(lab, run):
    run.standby = True

    def cut_until_it_waits():
        with lab.fault("node1", "cut"), lab.fault("node2", "cut"):
            wait_until(lambda: "node2" in (run.journal()["waiting"] or ""), "it does not wait")

    run.start(UNTIL_TOLD, hosts=BOTH, node_timeout=4, stall_timeout=5)
    run.await_step()
    ranks = [run.processes(host) for host in BOTH]
    cut_until_it_waits()
    wait_until(lambda: not run.journal()["waiting"], "it still waits")
    assert [run.processes(host) for host in BOTH] == ranks

    end_soon = f"setsid sh -c 'sleep 4; touch /tmp/end-{run.name}' > /dev/null 2>&1 < /dev/null &"
    for host in BOTH:
        lab.on(host, end_soon)
    cut_until_it_waits()
    ended = run.await_end()
    assert ended["status"] == "done"
    assert causes(ended) == [("none", None)]
    assert ended["suspects"] == {}


def test_a_stop_fails_until_the_ranks_are_known_to_be_gone(lab, run):
    run.start(SLEEP, hosts=BOTH, node_timeout=4, node_wait=1)
    run.await_step()
    with lab.fault("node1", "cut"), lab.fault("node2", "cut"):
        assert causes(run.await_end()) == [("node_lost", None)]
        refused = run.stop()
    assert refused["outcome"] == "failed"
    assert "run_ranks_left" in codes(refused)
    assert run.processes()

    assert run.stop()["outcome"] == "changed"
    assert run.processes("node1") == run.processes("node2") == []


def test_without_its_journal_a_run_is_adopted_and_stopped(lab, run):
    run.standby = True
    hosts = ["node2", "node1"]
    run.start(UNTIL_TOLD, hosts=hosts)
    run.await_step()
    ranks = run.processes()
    kill_supervisor(run.folder)
    journal = run.folder / "journal.json"
    journal.write_bytes(journal.read_bytes()[:99])
    adopted = run.start(UNTIL_TOLD, hosts=hosts)
    assert adopted["supervised"] is True
    assert adopted["hosts"] == hosts
    assert run.processes() == ranks
    lab.on("node1", f"kill -9 {' '.join(ranks)}")
    run.await_step(2)

    shutil.rmtree(run.folder)
    assert run.stop()["status"] == "stopped"
    assert run.processes("node1") == run.processes("node2") == []


def test_a_deleted_log_folder_ends_nothing_and_ranks_get_sigterm_first(lab, run):
    run.standby = True

    def last_step():
        return run.journal()["attempts"][-1]["last_step"]

    run.start(NOTES_SIGTERM + UNTIL_TOLD, hosts=BOTH)
    run.await_step()
    lab.on("node1", "mv .local/state/gpufleet/ranks gone; rm -r gone")
    step = last_step()
    wait_until(lambda: last_step() > step + 30, "it does not train on")
    lab.on("node2", f"kill -9 {run.processes('node2')[-1]}")
    run.await_step(2)
    assert causes(run.journal()) == [("killed", "node2"), (None, None)]
    assert lab.on("node1", f"cat /tmp/{run.name}") == "told"


@needs_root
def test_a_full_disk_is_a_finding_and_a_second_run_in_the_folder_is_refused(lab, run):
    def is_copied():
        return run.journal()["checkpoints"]["saves"][-1]["holders"] == [BOTH]

    folder = f"/mnt/{run.name}"
    lab.on("node1", f"mkdir {folder}; mount -t tmpfs -o size=5m tmpfs {folder}")
    script = f"import os; open('{folder}/model', 'wb').write(os.urandom(3 << 20))\n{UNTIL_TOLD}"
    run.start(script, checkpoint_dir=folder, spares=["node2"])
    wait_until(is_copied, "the save is not copied")
    with Run(lab) as second:
        assert codes(second.start(SLEEP, checkpoint_dir=folder)) == ["checkpoint_dir_busy"]
    info = lab.module("localhost", "supervised_run_info", name=run.name).result
    assert causes(info) == [(None, None)]
    # That one is told too if the agent saw the disk before the save filled it.
    assert [code for code in codes(info) if code != "disk_filling"] == ["checkpoint_disk_full"]
