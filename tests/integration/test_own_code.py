"""Shipping code, seeing runs, and what a cut, a lost journal or a deleted log folder must not cost."""

import json
import shutil

import pytest

from tests.benchmarks.ordeal import kill_supervisor
from tests.lab.processes import wait_until
from tests.support.lab import codes, needs_root, running_lab
from tests.support.runs import SLEEP, Run, causes, webhook

BOTH = ["node1", "node2"]
UNTIL_TOLD = """
import itertools, os, time
for step in itertools.count(1):
    print("step", step, "loss 0.25")
    if os.path.exists("/tmp/end-" + os.environ["GPUFLEET_RUN"]):
        break
    time.sleep(0.1)
"""
# Prints nothing, and saves at step 40. With FORGET it never resumes.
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
    time.sleep(600)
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


def test_code_is_shipped_and_an_edit_takes_a_restart(run, code):
    lab, home = run.lab, f".local/state/gpufleet/code/{run.name}"
    (code / "train.py").write_text(f"import words; open('said', 'a').write(words.WORD); {SLEEP}")
    (code / "words.py").write_text("WORD = 'one'")
    (code / "gone.py").touch()
    (code / "secret.env").touch()
    (code / ".gitignore").write_text("*.env\n")
    declared = run.options("", command=["train.py"], code=str(code), spares=["node3"])

    def train(**variables):
        ran = lab.ansible(
            "ansible-playbook", "gpufleet.ops.train", gpufleet_runs=[declared], **variables
        )
        return ran.succeeded().task("Launch the runs")["node1"]["results"][0]

    train()
    run.await_step()
    assert lab.on("node3", f"ls -A {home}").split() == [
        ".gitignore",
        "gone.py",
        "train.py",
        "words.py",
    ]
    (code / "words.py").write_text("WORD = 'two'")
    (code / "gone.py").unlink()
    edited = train()
    assert (edited["changed"], codes(edited)) == (False, ["run_differs"])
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
    misspelt = lab.ansible(
        "ansible-playbook", "gpufleet.ops.train", gpufleet_runs=[declared], gpufleet_restart="x"
    )
    assert (misspelt.status, "No run or job is named x" in misspelt.output) == (2, True)


def test_a_silent_hang_is_ended_and_a_resume_is_no_lost_progress(run, code):
    options = {
        "command": ["train.py"],
        "code": str(code),
        "checkpoint_dir": "out",
        "spares": ["node2"],
    }
    result = run.start("", stall_timeout=6, wait=True, **options)
    spans = [(each["cause"], each["first_step"], each["last_step"]) for each in result["attempts"]]
    assert (spans, codes(result)) == ([("stall", 1, 60), ("none", 41, 60)], [])
    assert (result["checkpoint"]["hosts"], result["goodput"] > 0) == (BOTH, True)


def test_a_script_that_does_not_resume_is_reported_and_its_save_is_kept(run, code):
    options = {
        "command": ["train.py"],
        "code": str(code),
        "checkpoint_dir": "out",
        "spares": ["node2"],
    }
    with webhook(run.lab, events=3) as (url, events):
        result = run.start(
            "", stall_timeout=6, wait=True, env={"FORGET": 1}, webhook=url, **options
        )
    (finding,) = result["findings"]
    assert (finding["code"], finding["host"]) == ("progress_lost", "node1")
    assert [each["event"] for each in events] == ["restart", "progress_lost", "done"]
    assert run.lab.on("node1", f"ls {finding['message'].split()[-3]}") == "last.pt\n"


def test_a_host_that_keeps_segfaulting_yields_to_a_spare_with_a_warning(run):
    script = (
        "import ctypes, socket, time\n"
        "for step in range(1, 31): print('step', step, 'loss 1.5'); time.sleep(0.02)\n"
        "if socket.gethostname() == 'node1': ctypes.string_at(0)"
    )
    result = run.start(script, spares=["node2"], wait=True)
    assert [each["hosts"] for each in result["attempts"]] == [["node1"], ["node1"], ["node2"]]
    assert (result["faulty_hosts"], codes(result)) == (
        {"node1": "killed"},
        ["checkpoint_at_risk", "progress_lost"],
    )


def test_runs_are_listed_and_their_logs_shown_without_secrets(run):
    lab, token = run.lab, "t0ken-" + "x" * 500
    env = {"HF_TOKEN": token, "DATABASE": "postgres://me:pa55word@db/runs"}
    script = "import os; print('step 7 loss 0.5'); raise ValueError(os.environ['DATABASE'] + os.environ['HF_TOKEN'])"
    run.start(script, hosts=BOTH, env=env, max_restarts=0, wait=True)
    listed, log, stranger = lab.series(
        "localhost",
        "supervised_run_info",
        {},
        {"name": run.name, "host": "node2", "log_lines": 200},
        {"name": run.name, "host": "node3"},
    )
    assert {each["name"]: each["status"] for each in listed["runs"]}[run.name] == "gave_up"
    assert ("step 7" in log["log"], codes(stranger)) == (True, ["bad_option"])
    table = (
        lab.ansible("ansible-playbook", "gpufleet.ops.status")
        .succeeded()
        .task("Runs")["localhost"]["msg"]
    )
    assert [run.name, "gave_up", "7", "0.5"] in [line.split()[:4] for line in table]
    everything = (
        json.dumps([listed, log, table, run.journal()])
        + (run.folder / "supervisor.log").read_text()
    )
    assert "ValueError: postgres://me:********@db/runs********" in everything
    assert not any(secret in everything for secret in ("pa55word", "t0ken", "xxxx"))


def test_a_cut_from_all_hosts_ends_nothing_and_repeats_nothing(run):
    lab = run.lab
    run.start(UNTIL_TOLD, hosts=BOTH, node_timeout=4, stall_timeout=5)
    run.await_step()
    ranks = [run.processes(host) for host in BOTH]
    with lab.fault("node1", "cut"), lab.fault("node2", "cut"):
        wait_until(lambda: "node2" in (run.journal()["waiting"] or ""), "it does not wait")
    wait_until(lambda: not run.journal()["waiting"], "it still waits")
    assert [run.processes(host) for host in BOTH] == ranks

    for host in BOTH:
        lab.on(
            host,
            f"setsid sh -c 'sleep 4; touch /tmp/end-{run.name}' > /dev/null 2>&1 < /dev/null &",
        )
    with lab.fault("node1", "cut"), lab.fault("node2", "cut"):
        wait_until(lambda: "node2" in (run.journal()["waiting"] or ""), "it does not wait")
    ended = run.await_end()
    assert (ended["status"], causes(ended), ended["suspects"]) == ("done", [("none", None)], {})


def test_a_stop_fails_until_the_ranks_are_known_to_be_gone(run):
    lab = run.lab
    run.start(SLEEP, hosts=BOTH, node_timeout=4, node_wait=1)
    run.await_step()
    with lab.fault("node1", "cut"), lab.fault("node2", "cut"):
        assert causes(run.await_end()) == [("node_lost", None)]
        refused = run.stop()
    assert (refused["outcome"], "run_ranks_left" in codes(refused), bool(run.processes())) == (
        "failed",
        True,
        True,
    )
    assert (run.stop()["outcome"], run.processes("node1"), run.processes("node2")) == (
        "changed",
        [],
        [],
    )


def test_without_its_journal_a_run_is_adopted_and_stopped(run):
    run.start(UNTIL_TOLD, hosts=["node2", "node1"])
    run.await_step()
    ranks = run.processes()
    kill_supervisor(run.folder)
    journal = run.folder / "journal.json"
    journal.write_bytes(journal.read_bytes()[:99])
    adopted = run.start(UNTIL_TOLD, hosts=["node2", "node1"])
    assert (adopted["supervised"], adopted["hosts"], run.processes()) == (
        True,
        ["node2", "node1"],
        ranks,
    )
    run.lab.on("node1", f"kill -9 {' '.join(ranks)}")
    run.await_step(2)

    shutil.rmtree(run.folder)
    assert (run.stop()["status"], run.processes("node1"), run.processes("node2")) == (
        "stopped",
        [],
        [],
    )


def test_a_deleted_log_folder_ends_nothing_and_ranks_get_sigterm_first(run):
    lab, handler = (
        run.lab,
        f"lambda *_: (time.sleep(0.5), open('/tmp/{run.name}', 'w').write('told'), os._exit(0))",
    )
    script = f"import os, signal, time; signal.signal(signal.SIGTERM, {handler})\n{UNTIL_TOLD}"
    run.start(script, hosts=BOTH)
    run.await_step()
    lab.on("node1", "mv .local/state/gpufleet/ranks gone; rm -r gone")
    step = run.journal()["attempts"][0]["last_step"]
    wait_until(
        lambda: run.journal()["attempts"][-1]["last_step"] > step + 30, "it does not train on"
    )
    lab.on("node2", f"kill -9 {run.processes('node2')[-1]}")
    run.await_step(2)
    assert (causes(run.journal()), lab.on("node1", f"cat /tmp/{run.name}")) == (
        [("killed", "node2"), (None, None)],
        "told",
    )


@needs_root
def test_a_full_disk_is_a_finding_and_a_second_run_in_the_folder_is_refused(run):
    lab, folder = run.lab, f"/mnt/{run.name}"
    lab.on("node1", f"mkdir {folder}; mount -t tmpfs -o size=5m tmpfs {folder}")
    script = f"import os; open('{folder}/model', 'wb').write(os.urandom(3 << 20))\n{UNTIL_TOLD}"
    run.start(script, checkpoint_dir=folder, spares=["node2"])
    wait_until(
        lambda: run.journal()["checkpoints"]["saves"][-1]["holders"] == [BOTH],
        "the save is not copied",
    )
    with Run(lab) as second:
        assert codes(second.start(SLEEP, checkpoint_dir=folder)) == ["checkpoint_dir_busy"]
    info = lab.module("localhost", "supervised_run_info", name=run.name).result
    assert (causes(info), codes(info)) == ([(None, None)], ["checkpoint_disk_full"])
