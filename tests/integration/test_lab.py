"""The lab's commands, on small labs of their own."""

import hashlib
import json
import os
import pty
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.lab.cgroups import Cgroup
from tests.lab.paths import CHECKOUT
from tests.lab.processes import wait_until
from tests.support import lab as support
from tests.support.lab import LAB

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0, reason="these look at cgroups, kubelets and other users, which need root"
)

# One pod calls the other, and both print their peer's address.
MEET = """
import os, socket, time
if os.environ["JOB_COMPLETION_INDEX"] == "0":
    print(socket.create_server(("", 7000)).accept()[1][0])
else:
    while True:
        try:
            print(socket.create_connection(("meet-0.meet.default.svc", 7000)).getpeername()[0])
            break
        except OSError:
            time.sleep(0.2)
"""
AWAIT_CTRL_C = """
test -t 0 && trap 'sleep 0.2; exit 5' INT
echo
for _ in $(seq 200); do sleep 0.1; done
"""
DESCRIBE_NODE = """
hostname
mountpoint -q /mnt/nvme && which python3 torchrun rclone
cat /sys/class/*/mlx5_0/*/1/rate
"""
DETACH = "setsid sleep 1000 </dev/null >/dev/null 2>&1 &"
SYSCTLS = (
    "vm/overcommit_memory",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/hostname",
    "net/ipv4/ip_forward",
)


class Lab(support.Lab):
    """With the means to see what it leaves on the machine."""

    def __init__(self, state):
        super().__init__(state)
        self.variables |= {"HTTPS_PROXY": "http://127.0.0.1:1", "AWS_PROFILE": "x"}

    def refusal(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 1
        (message,) = result.stderr.splitlines()
        return message

    def inventory_variables(self):
        return yaml.safe_load((self.state / "inventory/hosts.yml").read_text())["all"]["vars"]

    def start_up(self, *shape):
        """`up` in the background, with what it says in a pipe."""
        command = [LAB, "up", *shape]
        return subprocess.Popen(command, env=self.variables, stderr=subprocess.PIPE, text=True)

    def processes(self):
        """Those in the lab's cgroups or started with its LAB_DIR, by id."""
        variable = os.fsencode(f"LAB_DIR={self.state}\0")
        cgroup = os.fsencode(self.cgroups()[0].name)
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                has_the_variable = variable in (process / "environ").read_bytes()
                if has_the_variable or cgroup in (process / "cgroup").read_bytes():
                    found[int(process.name)] = (process / "comm").read_text().strip()
        return found

    def cgroups(self):
        return list(Cgroup.load(self.state).folders.values())


def is_alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def kill_one(processes, program):
    pid = next(pid for pid, name in processes.items() if name == program)
    os.kill(pid, signal.SIGKILL)


def machine_settings():
    files = ["/proc/self/mountinfo", "/etc/hosts", *(f"/proc/sys/{name}" for name in SYSCTLS)]
    settings = {file: Path(file).read_text() for file in files}
    for folder in ("/sys/class/net", "/opt"):
        settings[folder] = os.listdir(folder)
    return settings


def assert_down_leaves_nothing(lab, processes):
    """A namespace lives only through a process or a mount, so none is left either."""
    cgroups = lab.cgroups()
    assert any(cgroup.exists() for cgroup in cgroups)
    lab("down")
    assert {pid: name for pid, name in processes.items() if is_alive(pid)} == {}
    assert [cgroup for cgroup in cgroups if cgroup.exists()] == []
    assert list(lab.state.iterdir()) == []


@pytest.fixture(scope="module", autouse=True)
def _machine_is_unchanged():
    before = machine_settings()
    yield
    assert machine_settings() == before


@pytest.fixture
def idle(tmp_path):
    lab = Lab(tmp_path / "state")
    yield lab
    lab("down")


class TestRunningLab:
    @pytest.fixture(scope="class")
    @staticmethod
    def lab(tmp_path_factory):
        lab = Lab(tmp_path_factory.mktemp("lab") / "it's a läb, with a long name " / ("x" * 120))
        lab("up", "--nodes", "2")
        yield lab
        try:
            lab.shell(DETACH)
            assert_down_leaves_nothing(lab, lab.processes())
        finally:
            lab("down")

    @pytest.fixture(scope="class")
    @staticmethod
    def meeting(lab):
        """It needs a lab that has had no fault, so the tests of faults ask for it too."""
        audit_log = lab.state / "audit.log"
        audit_before = audit_log.read_text()
        lab.shell("kubectl create -f -", stdin=json.dumps(meeting_job(lab.inventory_variables())))
        lab.shell("kubectl wait --for=condition=complete job/meet --timeout=60s")
        return SimpleNamespace(
            audit_before=audit_before,
            logs=lab.shell("kubectl logs -l job-name=meet"),
            audit_after=audit_log.read_text(),
        )

    def test_up_finds_it_and_refuses_another_shape(self, lab):
        assert "already up" in lab.run("up", "--nodes", "2").stderr
        assert "has --nodes 2, not --nodes 3" in lab.refusal("up", "--nodes", "3")

    def test_mistakes_get_one_message(self, lab):
        assert "the nodes are node1, node2" in lab.refusal("ssh", "node3")
        assert "outside 'bin/lab exec'" in lab.refusal("exec", "--", LAB, "down")
        assert lab.run("exec", "--", "no-such-program").returncode == 127

    def test_exec_passes_on_input_exit_code_and_folder(self, lab):
        result = lab.run("exec", "--", "sh", "-c", "cat; pwd -P; exit 7", stdin="in\n")
        assert result.stdout == f"in\n{Path.cwd()}\n"
        assert result.returncode == 7

    def test_exec_has_the_labs_variables_and_no_route_out(self, lab):
        variables = "$HOME ${HTTPS_PROXY-none} ${AWS_PROFILE-none}"
        found = lab.shell(f'command -v python3; echo "{variables}"; ip route')
        assert found.startswith(f"{CHECKOUT}/.venv/bin/python3\n/run/lab/home none none\n")
        assert "default" not in found

    def test_exec_passes_on_signals(self, lab):
        script = "trap 'exit 9' TERM; echo; while sleep 0.1; do :; done"
        with lab.start("exec", "--", "sh", "-c", script) as command:
            command.stdout.readline()
            command.terminate()
            assert command.wait(10) == 9

    def test_exec_passes_on_the_terminal_and_ctrl_c(self, lab):
        keyboard, terminal = pty.openpty()
        # A test run that was started in the background ignores SIGINT, and so would its children.
        in_the_foreground = ["env", "--default-signal=INT", "setsid", "--ctty"]
        command = [*in_the_foreground, LAB, "exec", "--", "sh", "-c", AWAIT_CTRL_C]
        streams = {"stdin": terminal, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=lab.variables, **streams) as process:
            process.stdout.readline()
            os.write(keyboard, b"\x03")
            assert process.wait(10) == 5
        os.close(keyboard)
        os.close(terminal)

    def test_node_has_its_programs_and_hardware(self, lab):
        assert lab("ssh", "node2", DESCRIBE_NODE).splitlines() == [
            "node2",
            "/usr/local/bin/python3",
            "/usr/local/bin/torchrun",
            "200 Gb/sec (4X HDR)",
        ]
        listing = lab("ssh", "node1", "nvidia-smi -L") + lab("ssh", "node2", "nvidia-smi -L")
        assert len(set(re.findall(r"GPU-[-\w]+", listing))) == 16

    def test_edited_description_changes_nvidia_smi(self, lab):
        failure = {"text": "no driver", "exit_code": 9}
        with lab.hardware("node1", lambda host: host.update(failure=failure)):
            result = lab.run("ssh", "node1", "nvidia-smi", "-L")
        assert result.stdout == "no driver\n"
        assert result.returncode == 9

    def test_ansible_reaches_the_nodes(self, lab):
        assert "node2" in lab.shell("ansible 'trainers:&node2' -m raw -a hostname | tail -n +2")

    def test_datasets_have_the_inventorys_checksums(self, lab):
        variables = lab.inventory_variables()
        archive = lab.shell(f"rclone copyurl {variables['lab_cifar10_url']} --stdout | md5sum")
        assert variables["lab_cifar10_checksum"] == f"md5:{archive.split()[0]}"
        shards = lab.shell(
            """cd "$HOME"
            rclone copy :s3,env_auth,provider=Minio:datasets/shards shards && cd shards
            find . -type f -printf '%P\\n' | LC_ALL=C sort | xargs sha256sum"""
        )
        digest = hashlib.sha256(shards.encode()).hexdigest()
        assert variables["lab_shards_checksum"] == f"sha256:{digest}"

    def test_gpu_pods_meet_by_name_and_only_their_creation_is_audited(self, meeting):
        assert meeting.audit_before == ""
        assert sorted(meeting.logs.split()) == ["10.244.1.2", "10.244.2.2"]
        writes = map(json.loads, meeting.audit_after.splitlines())
        assert [write["objectRef"]["resource"] for write in writes] == ["services", "jobs"]

    def test_link_faults(self, lab, meeting):
        def seconds_to_send():
            started = time.monotonic()
            lab("ssh", "node2", "cat >/dev/null", stdin="x" * 2_500_000)
            return time.monotonic() - started

        lab("fault", "node2", "slow")
        assert seconds_to_send() > 2
        lab("exec", "--", LAB, "fault", "node2", "cut")
        assert lab.run("ssh", "node1", "timeout 1 bash -c '</dev/tcp/node2/22'").returncode == 124
        lab("fault", "node2", "heal")
        assert "tbf" not in lab("ssh", "node2", "tc qdisc") + lab.shell("tc qdisc")

    def test_power_cycle_keeps_files_and_ends_processes(self, lab, meeting):
        name = f"/var/lib/{lab.cgroups()[0].name}"
        lab("ssh", "node2", f"echo kept | tee {name} /mnt/nvme/a /dev/shm/a; {DETACH}")
        assert not Path(name).exists()
        assert lab.run("ssh", "node1", "test", "-e", name).returncode == 1
        lab("exec", "--", LAB, "fault", "node2", "off")
        assert "node2 is off" in lab.refusal("fault", "node2", "heal")
        lab("exec", "--", LAB, "fault", "node2", "on")
        assert lab("ssh", "node2", f"cat {name} /mnt/nvme/a; ls /dev/shm") == "kept\nkept\n"
        commands = lab("ssh", "node2", "cat /proc/[0-9]*/cmdline || true")
        assert "kubelet" in commands
        assert "sleep\x001000" not in commands


def meeting_job(variables):
    """Two pods that run MEET, each needing a whole node."""
    (mount,) = variables["lab_image_mounts"]
    container = {
        "name": "main",
        "image": variables["lab_pytorch_image"],
        "command": ["python3", "-c", MEET],
        "resources": {"limits": {"nvidia.com/gpu": 8, "nvidia.com/hostdev": 8}},
        "volumeMounts": [{"name": "parts", "mountPath": mount["mount_path"], "readOnly": True}],
    }
    pod = {
        "subdomain": "meet",
        "restartPolicy": "Never",
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "parts", "hostPath": {"path": mount["host_path"]}}],
    }
    job = {
        "completionMode": "Indexed",
        "completions": 2,
        "parallelism": 2,
        "template": {"spec": pod},
    }
    service = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {"job-name": "meet"},
    }
    items = [
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "meet"}, "spec": service},
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "meet"}, "spec": job},
    ]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def test_down_cleans_up_after_up_was_killed(idle):
    with idle.start("up", "--nodes", "1") as up:
        wait_until((idle.state / "servers/kube-apiserver").exists, "the API server has not started")
        up.kill()
    assert "not up" in idle.refusal("exec", "--", "true")
    processes = idle.processes()
    assert "etcd" in processes.values()
    assert_down_leaves_nothing(idle, processes)


def test_after_a_crash_up_is_fresh_and_down_is_clean(idle):
    idle("up", "--nodes", "1", "--ssh-only")
    idle("ssh", "node1", "touch /root/old")
    crashed = idle.cgroups()
    for pid in idle.processes():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, idle.processes())), "the killed processes live")

    idle("up", "--nodes", "1", "--ssh-only")
    assert not any(cgroup.exists() for cgroup in crashed)
    assert idle("ssh", "node1", "ls /root") == ""
    idle.shell(DETACH)
    processes = idle.processes()
    kill_one(processes, "minio")
    assert "minio has stopped" in idle.refusal("up", "--nodes", "1", "--ssh-only")
    assert_down_leaves_nothing(idle, processes)


def test_failed_up_names_the_part_and_keeps_only_its_logs(idle):
    with idle.start_up("--nodes", "1") as up:
        wait_until((idle.state / "servers/kube-apiserver").exists, "the API server has not started")
        processes = idle.processes()
        kill_one(processes, "kube-apiserver")
        said = up.stderr.read()
    assert f"kube-apiserver ended with code -9; see {idle.state}/logs/kube-apiserver.log" in said
    assert up.returncode == 1
    assert not any(map(is_alive, processes))
    assert sorted(os.listdir(idle.state)) == [".lab-state", "logs"]


def test_a_folder_with_other_files_is_left_alone(idle):
    idle.state.mkdir()
    (idle.state / "thesis.tex").touch()
    assert "new or empty folder" in idle.refusal("up")
    idle("down")
    assert os.listdir(idle.state) == ["thesis.tex"]


def test_where_kubelets_cannot_start_it_does_without(idle):
    containerd = idle.state / "nodes/node1/upper/etc/containerd/config.toml"
    with idle.start_up("--nodes", "1") as up:
        wait_until(containerd.exists, "the node is not installed")
        containerd.write_text("broken")
        said = up.stderr.read()
    assert up.returncode == 0
    assert "the kubelets cannot start" in said
    assert "no pod runs" in said
    assert idle.get("node", "node1")["status"]["allocatable"]["nvidia.com/gpu"] == "8"
    assert "kubelet" not in idle.processes().values()
