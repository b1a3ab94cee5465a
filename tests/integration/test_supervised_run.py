"""The supervisor with real torchrun, on a lab of its own, as these tests switch nodes off."""

import json

import pytest

from tests.benchmarks.ordeal import FAULTS, Ordeal, kill_supervisor, processes_with
from tests.lab.paths import INVENTORY, KNOWN_HOSTS, RUN, SSH_KEY
from tests.lab.processes import wait_until
from tests.support.lab import codes, needs_root, running_lab
from tests.support.runs import SLEEP, Run, causes, webhook

FIRST = "import os, sys, time; first = os.environ['GPUFLEET_ATTEMPT'] == '1'; rank = int(os.environ['RANK'])\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "3", "--ssh-only")


@pytest.fixture
def run(lab):
    with Run(lab) as run:
        yield run


def test_every_fault_leaves_the_weights_bit_identical_and_bystanders_alone(lab):
    lab.site("--tags", "stage").succeeded()
    run, calm = Ordeal(lab, lab.state, "hit"), Ordeal(lab, lab.state, "calm")
    run.start()
    bystander = "BYSTANDER=1 setsid torchrun --standalone --no-python sleep 3000 > /dev/null 2>&1 < /dev/null &"
    lab.on("node2", f"echo theirs > /dev/shm/nccl-AbCdEf; {bystander}")
    run.await_training()
    bystanders = f"echo {processes_with('BYSTANDER=1')}; cat /dev/shm/nccl-AbCdEf"
    before = lab.on("node2", bystanders)
    for fault in FAULTS:
        run.suffer(fault, rank=0 if fault == "power_off" else 1)
    assert lab.on("node2", bystanders) == before
    lab.on("node2", f"kill -9 {' '.join(before.split()[:2])}")

    info = lab.module("localhost", "supervised_run_info", name="hit").result
    ended = causes(info)[:-1]
    assert [cause for cause, _ in ended] == [
        "killed",
        "stall",
        "killed",
        "killed",
        "node_lost",
        "node_lost",
    ]
    assert [host for _, host in ended] == ["node2"] * 5 + ["node1"]
    assert (info["hosts"], info["faulty_hosts"]) == (["node2", "node3"], {"node1": "node_lost"})
    assert 0 < info["goodput"] < 1
    assert all(each["downtime"] > 0 and each["evidence"] for each in info["attempts"][:-1])
    assert any("checksum is wrong" in each["message"] for each in info["findings"])

    steps, weights = run.finish()
    stopped, last = run.journal()["attempts"][-2:]
    assert last["first_step"] >= stopped["last_step"]  # the stop saved, between two checkpoints
    calm.start(steps, wait=True)
    assert weights == calm.weights()
    assert [lab.on(f"node{n}", "ls /dev/shm | grep -c ^gpufleet || true") for n in (1, 2, 3)] == [
        "0\n"
    ] * 3


def test_orphans_and_shared_memory_go_and_a_rank_that_ignores_sigterm_delays_nothing(run):
    script = FIRST + (
        "import mmap, signal, subprocess\n"
        "if not first: sys.exit(os.path.exists('/dev/shm/nccl-ours0'))\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "file = open(f'/dev/shm/nccl-ours{rank}', 'w+b'); file.truncate(9); kept = mmap.mmap(file.fileno(), 9)\n"
        "subprocess.run('env -i setsid sleep 4321 &', shell=True)\n"
        "time.sleep(600 if rank else 2); os.kill(os.getpid(), 9)"
    )
    result = run.start(script, nproc_per_node=2, wait=True)
    assert causes(result) == [("killed", "node1"), ("none", None)]
    assert "closing via" not in run.lab.on("node1", f"cat {result['attempts'][0]['logs']['node1']}")
    assert "ours" not in run.lab.on("node1", "ls /dev/shm")
    assert "4321" not in run.lab.on("node1", "cat /proc/[0-9]*/cmdline 2>/dev/null || true")


def test_a_stale_heartbeat_names_its_host(run):
    script = FIRST + (
        "for beat in range(6000 * first):\n"
        "    if rank == 0 or beat < 30: open('/tmp/beat', 'w').close()\n"
        "    time.sleep(0.1)"
    )
    result = run.start(
        script, hosts=["node1", "node2"], heartbeat_file="/tmp/beat", stall_timeout=6, wait=True
    )
    assert causes(result) == [("stall", "node2"), ("none", None)]


def test_it_gives_up_early_without_progress_and_tells_the_webhook(run):
    script = "import os; print('step 7'); raise ValueError(os.environ['API_TOKEN'])"
    with webhook(run.lab, events=3) as (url, events):
        result = run.start(
            script, max_stuck_attempts=2, wait=True, webhook=url, env={"API_TOKEN": "s3cr3t-too"}
        )
    assert "2 attempts in a row that made no progress" in result["reason"]
    assert [(each["event"], each["attempt"]) for each in events] == [
        ("restart", 1),
        ("restart", 2),
        ("gave_up", 3),
    ]
    assert (
        "s3cr3t" not in json.dumps([result, events]) + (run.folder / "supervisor.log").read_text()
    )


def test_a_faulty_gpu_gets_the_spare_that_has_the_data(run):
    for node in ("node1", "node3"):
        run.lab.on(node, f"echo x > /tmp/{run.name}")
    script = (
        FIRST + "if first: raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"
    )
    result = run.start(
        script, env={"DATA": f"/tmp/{run.name}"}, spares=["node2", "node3"], wait=True
    )
    assert [each["hosts"] for each in result["attempts"]] == [["node1"], ["node3"]]
    assert (result["faulty_hosts"], codes(result)) == ({"node1": "gpu_fault"}, ["spare_unfit"])


def test_an_unkillable_rank_marks_its_node(run):
    """The freezer of cgroup v1 holds off SIGKILL, as a wedged driver does."""
    freezer = "/sys/fs/cgroup/freezer/wedge"
    if run.lab.run(
        "ssh", "node1", f"mkdir {freezer} && echo FROZEN > {freezer}/freezer.state"
    ).returncode:
        pytest.skip("making a process unkillable needs the freezer of cgroup v1")
    try:
        script = FIRST + f"if first: os.system('echo 0 > {freezer}/tasks &')\n"
        result = run.start(
            script + "time.sleep(1); sys.exit(first)",
            spares=["node2"],
            inputs=[],
            node_timeout=4,
            wait=True,
        )
    finally:
        run.lab.on("node1", f"echo THAWED > {freezer}/freezer.state")
    assert (result["hosts"], result["faulty_hosts"]) == (["node2"], {"node1": "rank_unkillable"})


def test_without_a_spare_it_waits_for_the_node_and_then_gives_up(run):
    run.start(SLEEP, node_timeout=3)
    run.await_step()
    ranks = run.processes()
    with run.lab.fault("node1", "cut"):
        wait_until(lambda: run.journal()["waiting"], "it does not wait")
        assert run.start(SLEEP, node_timeout=3)["outcome"] == "ok"
    wait_until(lambda: not run.journal()["waiting"], "it still waits")
    assert (run.processes(), causes(run.journal())) == (ranks, [(None, None)])
    assert run.start(SLEEP, node_timeout=3, node_wait=1)["outcome"] == "changed"
    with run.lab.fault("node1", "off"):
        assert "for a host or a spare. node1 does not answer" in run.await_end()["reason"]


def test_a_stop_lets_the_job_save(run):
    save = f"lambda *_: (time.sleep(1), open('/tmp/{run.name}', 'w').write('saved'), sys.exit())"
    run.start(
        FIRST + f"import signal; signal.signal(signal.SIGUSR1, {save}); {SLEEP}",
        stop_signal="SIGUSR1",
    )
    run.await_step()
    assert run.stop()["status"] == "stopped"
    assert run.lab.on("node1", f"cat /tmp/{run.name}") == "saved"


@needs_root
def test_an_orchestrator_host_comes_back_by_its_unit_and_a_second_one_is_refused(run):
    lab, options = run.lab, run.options(SLEEP, systemd=True)
    inventories = ["-i", INVENTORY, "-i", lab.scratch("[orchestrator]\nnode3\n", ".ini")]
    unit = f"/etc/systemd/system/multi-user.target.wants/gpufleet-run-{run.name}.service"

    def remotely(module="supervised_run", **options):
        return lab.module("localhost", module, *inventories, **options).result

    def give(path):
        content = (lab.state / path.relative_to(RUN)).read_text()
        lab.on("node3", f"umask 77; mkdir -p {path.parent}; cat > {path}", stdin=content)

    give(KNOWN_HOSTS)
    assert codes(remotely(**options)) == ["ssh_key_missing"]
    give(SSH_KEY)
    assert remotely(**options)["status"] == "running"
    with lab.fault("node3", "off"):
        assert codes(lab.module("localhost", "supervised_run", **options).result) == ["run_doubled"]
    ranks = run.processes()
    give(KNOWN_HOSTS)
    give(SSH_KEY)
    # The lab has no systemd, so this does what the unit says.
    lab.on("node3", f"eval setsid $(sed -n s/^ExecStart=//p {unit}) > /dev/null 2>&1 < /dev/null &")
    info = remotely("supervised_run_info", name=run.name)
    assert (info["supervised"], causes(info), run.processes()) == (True, [(None, None)], ranks)
    assert remotely(name=run.name, state="stopped")["status"] == "stopped"
    assert lab.run("ssh", "node3", f"test -L {unit}").returncode == 1


def test_preflight(run):
    def busy(host):
        host["gpus"][0]["processes"] = [{"pid": 4242, "name": "python", "memory_mib": 900}]

    logind = "[Login]\nKillUserProcesses=yes\nKillExcludeUsers=\n"
    run.lab.on("node2", "mkdir -p /etc/systemd; cat > /etc/systemd/logind.conf", stdin=logind)
    with run.lab.hardware("node1", busy):
        options = json.dumps(run.options(SLEEP, hosts=["node1", "node2"], nproc_per_node="gpu"))
        result = run.lab.ansible(
            "env", "CI=true", "ansible", "localhost", "-m", "supervised_run", "-a", options
        ).result
    run.lab.on("node2", "rm /etc/systemd/logind.conf")
    assert [(each["code"], each["host"]) for each in result["findings"]] == [
        ("controller_short_lived", None),
        ("cuda_missing", "node1"),
        ("gpus_busy", "node1"),
        ("logind_kills", "node2"),
        ("cuda_missing", "node2"),
    ]
    assert not (run.folder / "journal.json").exists()


def test_a_wrapper_gets_the_variables_by_name(run):
    wrapper = [
        "sh",
        "-c",
        'echo "$@" > /tmp/wrapped; while [ "$1" != -- ]; do shift; done; shift; exec "$@"',
        "-",
    ]
    result = run.start(
        "pass", wrapper=[*wrapper, "--env={env}", "--"], env={"TOKEN": "s3cr3t"}, wait=True
    )
    words = run.lab.on("node1", "cat /tmp/wrapped")
    assert (result["status"], "--env=TOKEN" in words, "s3cr3t" in words) == ("done", True, False)


def test_a_running_run_is_left_alone_reattached_and_stopped(run):
    assert run.start(SLEEP, env={"TOKEN": "s3cr3t-value"})["outcome"] == "changed"
    run.await_step()
    ranks = run.processes()
    kill_supervisor(run.folder)
    same = run.options(SLEEP, env={"TOKEN": "s3cr3t-value"})
    reattached, again, other = run.lab.series(
        "localhost", "supervised_run", same, same, run.options("pass")
    )
    assert (reattached["outcome"], again["outcome"], codes(other)) == (
        "changed",
        "ok",
        ["run_differs"],
    )
    assert run.processes() == ranks

    stopped = run.stop()
    assert (stopped["status"], [each["cause"] for each in stopped["attempts"]]) == (
        "stopped",
        ["stopped"],
    )
    assert run.processes() == []
    assert not any(b"s3cr3t" in path.read_bytes() for path in run.folder.iterdir())
    assert run.start(SLEEP, env={"TOKEN": "s3cr3t-value"})["outcome"] == "ok"


def test_it_gives_up_with_the_cause_and_the_node(run):
    script = "import os, time; time.sleep(600) if os.environ['RANK'] == '0' else {}['missing']"
    result = run.start(script, hosts=["node1", "node2"], max_restarts=1, wait=True)
    assert (result["outcome"], result["status"]) == ("failed", "gave_up")
    assert causes(result) == [("user_error", "node2")] * 2
    assert "KeyError: 'missing'" in result["msg"]
    assert run.processes("node1") == []
    assert (
        run.lab.run("exec", "--", *result["supervisor_command"]).returncode
        == result["exit_code"]
        == 3
    )


def test_nan_ends_a_run_without_a_resume(run):
    result = run.start(f"print('it diverged'); {SLEEP}", nan_pattern="diverged$", wait=True)
    assert (result["status"], len(result["attempts"])) == ("nan", 1)
    assert run.lab.run("exec", "--", *result["supervisor_command"]).returncode == 2
    assert run.processes() == []


def test_a_finished_run_is_not_rerun_even_without_its_journal(run):
    script = f"open('/tmp/{run.name}', 'a').write('x')"
    assert run.start(script, wait=True)["status"] == "done"
    run.folder.joinpath("journal.json").unlink()
    found, restarted = run.lab.series(
        "localhost",
        "supervised_run",
        run.options(script),
        run.options(script, restart=True, wait=True),
    )
    assert (found["outcome"], found["status"], restarted["status"]) == ("ok", "done", "done")
    assert run.lab.on("node1", f"cat /tmp/{run.name}") == "xx"


def test_a_launch_error_is_reported_and_leaves_no_run(run):
    results = run.lab.series(
        "localhost",
        "supervised_run",
        run.options(SLEEP, torchrun="/opt/none/torchrun"),
        run.options(SLEEP, done_file="/etc/hosts"),
        {"name": run.name, "state": "stopped"},
        flags=["--become", "--become-method=su"],
    )
    assert list(map(codes, results)) == [["torchrun_missing"], ["run_finished"], ["run_unknown"]]
    assert codes(run.lab.module("localhost", "supervised_run_info", name=run.name).result) == [
        "run_unknown"
    ]
