"""The supervisor with real torchrun, on a lab of its own, as these tests switch nodes off."""

import json

import pytest

from tests.benchmarks.ordeal import FAULTS, Ordeal, kill_supervisor, processes_with
from tests.lab.paths import INVENTORY, KNOWN_HOSTS, RUN, SSH_KEY
from tests.lab.processes import wait_until
from tests.support.lab import codes, needs_root, running_lab
from tests.support.runs import SLEEP, Run, causes, webhook

PRELUDE = """
import mmap, os, signal, subprocess, sys, time
first = os.environ["GPUFLEET_ATTEMPT"] == "1"
rank = int(os.environ["RANK"])
"""
LEAVES_A_MESS = """
if not first:
    sys.exit(os.path.exists("/dev/shm/nccl-ours0"))
signal.signal(signal.SIGTERM, signal.SIG_IGN)
file = open(f"/dev/shm/nccl-ours{rank}", "w+b")
file.truncate(9)
kept = mmap.mmap(file.fileno(), 9)
subprocess.run("env -i setsid sleep 4321 &", shell=True)
time.sleep(600 if rank else 2)
os.kill(os.getpid(), 9)
"""
RANK_1_STOPS_BEATING = """
for beat in range(6000 * first):
    if rank == 0 or beat < 30:
        open("/tmp/beat", "w").close()
    time.sleep(0.1)
"""
FAILS_WITH_AN_ECC_ERROR = """
if first:
    raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
"""
FREEZER = "/sys/fs/cgroup/freezer/wedge"
LEAVES_A_FROZEN_CHILD = f"""
if first:
    os.system("echo 0 > {FREEZER}/tasks &")
time.sleep(1)
sys.exit(first)
"""
SAVES_ON_SIGUSR1 = """
def save(*_):
    time.sleep(1)
    with open("/tmp/" + os.environ["GPUFLEET_RUN"], "w") as file:
        file.write("saved")
    sys.exit()
signal.signal(signal.SIGUSR1, save)
"""
RECORDING_WRAPPER = """
echo "$@" > /tmp/wrapped
while [ "$1" != -- ]; do shift; done
shift
exec "$@"
"""
START_A_BYSTANDER = """
echo theirs > /dev/shm/nccl-AbCdEf
BYSTANDER=1 setsid torchrun --standalone --no-python sleep 3000 > /dev/null 2>&1 < /dev/null &
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "3", "--ssh-only")


@pytest.fixture
def run(lab):
    with Run(lab) as run:
        yield run


def our_shared_memory(lab):
    found = set()
    for node in ("node1", "node2", "node3"):
        for name in lab.on(node, "ls /dev/shm").split():
            if name.startswith("gpufleet"):
                found.add(f"{node}:{name}")
    return found


@pytest.mark.long
def test_every_fault_leaves_the_weights_bit_identical_and_bystanders_alone(lab):
    cifar10 = {
        "src": "{{ lab_cifar10_url }}",
        "checksum": "{{ lab_cifar10_checksum }}",
        "dest": "{{ cifar10_path }}",
    }
    lab.module("gpu_nodes", "dataset_stage", **cifar10).succeeded()
    of_other_runs = our_shared_memory(lab)
    run = Ordeal(lab, lab.state, "hit")
    run.start()
    lab.on("node2", START_A_BYSTANDER)
    run.await_training()
    bystanders = f"echo {processes_with('BYSTANDER=1')}; cat /dev/shm/nccl-AbCdEf"
    before = lab.on("node2", bystanders)
    for fault in FAULTS:
        run.suffer(fault, rank=0 if fault == "power_off" else 1)
    assert lab.on("node2", bystanders) == before
    lab.on("node2", f"kill -9 {' '.join(before.split()[:2])}")

    info = lab.module("localhost", "supervised_run_info", name="hit").result
    assert causes(info)[:-1] == [
        ("killed", "node2"),
        ("stall", "node2"),
        ("killed", "node2"),
        ("killed", "node2"),
        ("node_lost", "node2"),
        ("node_lost", "node1"),
    ]
    assert info["hosts"] == ["node2", "node3"]
    assert info["faulty_hosts"] == {"node1": "node_lost"}
    assert 0 < info["goodput"] < 1
    for attempt in info["attempts"][:-1]:
        assert attempt["downtime"] > 0
        assert attempt["evidence"]
    assert any("checksum is wrong" in each["message"] for each in info["findings"])

    steps, weights = run.finish()
    stopped, last = run.journal()["attempts"][-2:]
    assert last["first_step"] >= stopped["last_step"]  # the stop saved, between two checkpoints
    calm = Ordeal(lab, lab.state, "calm")
    calm.start(steps, spares=[], standby=False, wait=True)
    assert weights == calm.weights()
    assert our_shared_memory(lab) - of_other_runs == set()


def test_orphans_and_shared_memory_go_and_a_rank_that_ignores_sigterm_delays_nothing(lab, run):
    run.standby = True
    result = run.start(PRELUDE + LEAVES_A_MESS, nproc_per_node=2, wait=True)
    assert causes(result) == [("killed", "node1"), ("none", None)]
    first_log = result["attempts"][0]["logs"]["node1"]
    assert "closing via" not in lab.on("node1", f"cat {first_log}")
    assert "ours" not in lab.on("node1", "ls /dev/shm")
    assert "4321" not in lab.on("node1", "cat /proc/[0-9]*/cmdline 2>/dev/null || true")


def test_a_stale_heartbeat_names_its_host(run):
    options = {"hosts": ["node1", "node2"], "heartbeat_file": "/tmp/beat", "stall_timeout": 6}
    result = run.start(PRELUDE + RANK_1_STOPS_BEATING, **options, wait=True)
    assert causes(result) == [("stall", "node2"), ("none", None)]


def test_it_gives_up_early_without_progress_and_tells_the_webhook(lab, run):
    script = "import os; print('step 7'); raise ValueError(os.environ['API_TOKEN'])"
    env = {"API_TOKEN": "s3cr3t-too"}
    with webhook(lab, events=3) as (url, events):
        result = run.start(script, max_stuck_attempts=2, wait=True, webhook=url, env=env)
    assert "2 attempts in a row that made no progress" in result["reason"]
    told = [(each["event"], each["attempt"]) for each in events]
    assert told == [("restart", 1), ("restart", 2), ("gave_up", 3)]
    assert "s3cr3t" not in json.dumps([result, events])
    assert "s3cr3t" not in (run.folder / "supervisor.log").read_text()


def test_a_faulty_gpu_gets_the_spare_that_has_the_data(lab, run):
    data = f"/tmp/{run.name}"
    for node in ("node1", "node3"):
        lab.on(node, f"echo x > {data}")
    script = PRELUDE + FAILS_WITH_AN_ECC_ERROR
    result = run.start(script, env={"DATA": data}, spares=["node2", "node3"], wait=True)
    assert [each["hosts"] for each in result["attempts"]] == [["node1"], ["node3"]]
    assert result["faulty_hosts"] == {"node1": "gpu_fault"}
    assert codes(result) == ["spare_unfit"]


def test_an_unkillable_rank_marks_its_node(lab, run):
    """The freezer of cgroup v1 holds off SIGKILL, as a wedged driver does."""
    frozen = lab.run("ssh", "node1", f"mkdir {FREEZER} && echo FROZEN > {FREEZER}/freezer.state")
    if frozen.returncode:
        pytest.skip("making a process unkillable needs the freezer of cgroup v1")
    script = PRELUDE + LEAVES_A_FROZEN_CHILD
    try:
        result = run.start(script, spares=["node2"], inputs=[], node_timeout=4, wait=True)
    finally:
        lab.on("node1", f"echo THAWED > {FREEZER}/freezer.state")
    assert result["hosts"] == ["node2"]
    assert result["faulty_hosts"] == {"node1": "rank_unkillable"}


def test_without_a_spare_it_waits_for_the_node_and_then_gives_up(lab, run):
    run.start(SLEEP, node_timeout=3)
    run.await_step()
    ranks = run.processes()
    with lab.fault("node1", "cut"):
        wait_until(lambda: run.journal()["waiting"], "it does not wait")
        assert run.start(SLEEP, node_timeout=3)["outcome"] == "ok"
    wait_until(lambda: not run.journal()["waiting"], "it still waits")
    assert run.processes() == ranks
    assert causes(run.journal()) == [(None, None)]

    assert run.start(SLEEP, node_timeout=3, node_wait=1)["outcome"] == "changed"
    with lab.fault("node1", "off"):
        assert "for a host or a spare. node1 does not answer" in run.await_end()["reason"]


def test_a_stop_lets_the_job_save(lab, run):
    run.start(PRELUDE + SAVES_ON_SIGUSR1 + SLEEP, stop_signal="SIGUSR1")
    run.await_step()
    assert run.stop()["status"] == "stopped"
    assert lab.on("node1", f"cat /tmp/{run.name}") == "saved"


@needs_root
def test_an_orchestrator_host_comes_back_by_its_unit_and_a_second_one_is_refused(lab, run):
    options = run.options(SLEEP, systemd=True)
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
    assert info["supervised"] is True
    assert causes(info) == [(None, None)]
    assert run.processes() == ranks
    assert remotely(name=run.name, state="stopped")["status"] == "stopped"
    assert lab.run("ssh", "node3", f"test -L {unit}").returncode == 1


def test_preflight(lab, run):
    def busy(host):
        host["gpus"][0]["processes"] = [{"pid": 4242, "name": "python", "memory_mib": 900}]

    options = run.options(SLEEP, hosts=["node1", "node2"], nproc_per_node="gpu")
    command = ("ansible", "localhost", "-m", "supervised_run", "-a", json.dumps(options))
    logind = "[Login]\nKillUserProcesses=yes\nKillExcludeUsers=\n"
    lab.on("node2", "mkdir -p /etc/systemd; cat > /etc/systemd/logind.conf", stdin=logind)
    try:
        with lab.hardware("node1", busy):
            result = lab.ansible("env", "CI=true", *command).result
    finally:
        lab.on("node2", "rm /etc/systemd/logind.conf")
    assert [(each["code"], each["host"]) for each in result["findings"]] == [
        ("controller_short_lived", None),
        ("cuda_missing", "node1"),
        ("gpus_busy", "node1"),
        ("logind_kills", "node2"),
        ("cuda_missing", "node2"),
    ]
    assert not (run.folder / "journal.json").exists()


def test_a_wrapper_gets_the_variables_by_name(lab, run):
    wrapper = ["sh", "-c", RECORDING_WRAPPER, "-", "--env={env}", "--"]
    result = run.start("pass", wrapper=wrapper, env={"TOKEN": "s3cr3t"}, wait=True)
    assert result["status"] == "done"
    words = lab.on("node1", "cat /tmp/wrapped")
    assert "--env=TOKEN" in words
    assert "s3cr3t" not in words


def test_a_running_run_is_left_alone_reattached_and_stopped(lab, run):
    run.standby = True
    env = {"TOKEN": "s3cr3t-value"}
    assert run.start(SLEEP, env=env)["outcome"] == "changed"
    run.await_step()
    ranks = run.processes()
    kill_supervisor(run.folder)
    same = run.options(SLEEP, env=env)
    different = run.options("pass")
    reattached, again, other = lab.series("localhost", "supervised_run", same, same, different)
    assert reattached["outcome"] == "changed"
    assert again["outcome"] == "ok"
    assert codes(other) == ["run_differs"]
    assert run.processes() == ranks

    stopped = run.stop()
    assert stopped["status"] == "stopped"
    assert [each["cause"] for each in stopped["attempts"]] == ["stopped"]
    assert run.processes() == []
    assert not any(b"s3cr3t" in path.read_bytes() for path in run.folder.iterdir())
    assert run.start(SLEEP, env=env)["outcome"] == "ok"


def test_it_gives_up_with_the_cause_and_the_node(lab, run):
    script = "import os, time; time.sleep(600) if os.environ['RANK'] == '0' else {}['missing']"
    result = run.start(script, hosts=["node1", "node2"], max_restarts=1, wait=True)
    assert result["outcome"] == "failed"
    assert result["status"] == "gave_up"
    assert causes(result) == [("user_error", "node2")] * 2
    assert "KeyError: 'missing'" in result["msg"]
    assert run.processes("node1") == []
    assert result["exit_code"] == 3
    assert lab.run("exec", "--", *result["supervisor_command"]).returncode == 3


def test_nan_ends_a_run_without_a_resume(lab, run):
    result = run.start(f"print('it diverged'); {SLEEP}", nan_pattern="diverged$", wait=True)
    assert result["status"] == "nan"
    assert len(result["attempts"]) == 1
    assert lab.run("exec", "--", *result["supervisor_command"]).returncode == 2
    assert run.processes() == []


def test_a_finished_run_is_not_rerun_even_without_its_journal(lab, run):
    script = f"open('/tmp/{run.name}', 'a').write('x')"
    assert run.start(script, wait=True)["status"] == "done"
    run.folder.joinpath("journal.json").unlink()
    restart = run.options(script, restart=True, wait=True)
    found, restarted = lab.series("localhost", "supervised_run", run.options(script), restart)
    assert found["outcome"] == "ok"
    assert found["status"] == "done"
    assert restarted["status"] == "done"
    assert lab.on("node1", f"cat /tmp/{run.name}") == "xx"


def test_a_launch_error_is_reported_and_leaves_no_run(lab, run):
    results = lab.series(
        "localhost",
        "supervised_run",
        run.options(SLEEP, torchrun="/opt/none/torchrun"),
        run.options(SLEEP, done_file="/etc/hosts"),
        {"name": run.name, "state": "stopped"},
        flags=["--become", "--become-method=su"],
    )
    assert list(map(codes, results)) == [["torchrun_missing"], ["run_finished"], ["run_unknown"]]
    info = lab.module("localhost", "supervised_run_info", name=run.name).result
    assert codes(info) == ["run_unknown"]
