"""The agent's inspector on real processes with the real observer. PyTorch is in tests/observer."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import processes
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.node import (
    asking,
    inspector,
    ras,
)
from tests.lab.processes import wait_until
from tests.support.dead_mounts import MOUNT_DEAD, needs_fuse
from tests.support.observed_ranks import AS_RANK_3, OBSERVER, ObservedAttempt, functions_in, is_in

SECRET = "hunter2-hunter2"
HOLD_THE_GIL = "import ctypes\ndef stuck(): ctypes.PyDLL(None).sleep(1000)\nstuck()"
# Stands in for NCCL's RAS service.
RAS = """
import os, socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])), reuse_port=True)
print("listening")
while True:
    with server.accept()[0] as client, client.makefile("rw") as lines:
        for line in lines:
            print(line, end="")
            if line == "STATUS\\n":
                client.sendall(sys.argv[2].encode() * int(sys.argv[3]))
                break
            client.sendall(b"SERVER PROTOCOL 2\\n" if "PROTOCOL" in line else b"OK\\n")
"""


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    monkeypatch.setattr(asking, "_SILENCE_BEFORE_SIGNAL", 0.6)
    monkeypatch.setattr(asking, "INSPECT_EVERY", 0)
    monkeypatch.setattr(inspector, "_ANSWER_PATIENCE", 0.7)
    with ObservedAttempt(tmp_path, [SECRET]) as attempt:
        yield attempt


@pytest.fixture
def start(attempt, tmp_path):
    def start_rank(script, *arguments, wrapper=(), **variables):
        (tmp_path / "träin.py").write_text(script)
        command = [*wrapper, sys.executable, "träin.py", *map(str, arguments)]
        return attempt.start(command, **AS_RANK_3, **variables)

    return start_rank


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_stacks_are_bounded_hold_no_values_and_leave_idle_threads_out(attempt, start):
    start(
        "import threading\n"
        "lock = threading.Lock(); lock.acquire()\n"
        "def take(): lock.acquire()\n"
        "def descend(depth, token='swordfish'): descend(depth - 1) if depth else take()\n"
        "for _ in range(50): threading.Thread(target=take, name='saver').start()\n"
        "threading.Thread(target=threading.Event().wait).start()\n"
        "descend(500)"
    )
    rank = attempt.rank_when(3, is_in("take"))
    main, saver = rank["stacks"]
    assert functions_in(main) == ["<module>", *["descend"] * 62, "take"]
    assert (saver["thread"], saver["frames"][-1]["line"]) == ("saver", 3)
    assert (rank["answer"], rank["in_empty_loop"]) == ("thread", False)
    assert "swordfish" not in json.dumps(rank)


@pytest.mark.parametrize(("body", "is_empty"), [("pass", True), ("count += 1", False)])
def test_a_loop_that_computes_nothing_is_told_from_one_that_does(attempt, start, body, is_empty):
    start(f"import os\ndef loop(count=0):\n  while os.sep != 'x':\n    {body}\nloop()")
    assert attempt.rank_when(3, is_in("loop"))["in_empty_loop"] == is_empty


def test_c_code_that_sleeps_with_the_gil_is_seen_once_and_sleeps_on(attempt, start, monkeypatch):
    process = start(HOLD_THE_GIL)
    rank = attempt.rank_when(3, is_in("stuck"))
    assert (rank["answer"], rank["wait"]["state"]) == ("signal", "S")
    innermost = rank["stacks"][0]["frames"][-1]
    assert (os.path.basename(innermost["file"]), innermost["line"]) == ("träin.py", 2)

    monkeypatch.delattr(asking.Asker, "stacks_by_signal")
    assert attempt.rank_when(3, is_in("stuck"))["stacks"] == rank["stacks"]
    assert (process.poll(), attempt.log.read_text()) == (None, "")


def test_c_code_that_spins_with_the_gil_is_seen(attempt, start):
    start("import re\nre.match('(a+)+$', 'a' * 80 + 'b')")
    rank = attempt.rank_when(3, lambda rank: rank["answer"] == "signal")
    assert (functions_in(rank["stacks"][0]), rank["wait"]["state"]) == (["<module>", "match"], "R")


def test_a_handler_of_the_scripts_own_is_not_fired(attempt, start):
    start(
        "import ctypes, signal, time\n"
        "libc = ctypes.PyDLL(None)\n"
        "libc.signal(signal.SIGURG, libc._exit)\n"
        "time.sleep(1.5); libc.sleep(1000)"
    )
    attempt.rank_when(3, lambda rank: rank["observer_silent_for"] > 2)
    assert attempt.rank_when(3, lambda rank: True)["answer"] == "silent"


def test_a_rank_that_uses_cuda_is_watched_for_motion(attempt, start):
    start(
        "import sys, time, types\n"
        "sys.modules['torch.cuda'] = types.SimpleNamespace(_initialized=True)  # no GPU is here\n"
        "while True: time.sleep(0.007); time.sleep(0.007)"
    )
    assert attempt.rank_when(3, lambda rank: rank["spots"] > 1)["uses_cuda"]


def test_a_stopped_rank_gets_no_signal(attempt, start):
    process = start("import time\ndef train(): time.sleep(1000)\ntrain()")
    attempt.rank_when(3, is_in("train"))
    process.send_signal(signal.SIGSTOP)
    rank = attempt.rank_when(3, lambda rank: rank["observer_silent_for"] > 1.5)
    assert (rank["answer"], rank["wait"]["state"]) == ("silent", "T")
    for thread in os.listdir(f"/proc/{process.pid}/task"):
        with open(f"/proc/{process.pid}/task/{thread}/status") as status:
            assert "SigPnd:\t0000000000000000" in status.read()


def test_a_rank_with_a_released_observer_is_seen_from_outside(attempt, start):
    start(
        "import os, sys, time\n"
        f"sys.path.append({OBSERVER!r})\n"
        "from gpufleet_observer import counters\n"
        "cells = counters.claim(os.environ['GPUFLEET_COUNTERS'] + '3')\n"
        "cells[counters.ALIVE_AT] = time.time_ns() - 60 * 10**9\n"
        "os.write(os.open(os.devnull, os.O_WRONLY), bytes(12345)); time.sleep(1000)",
        PYTHONPATH="",
    )
    rank = attempt.rank_when(3, lambda rank: rank["work"]["main_written"] >= 12345)
    assert (rank["answer"], rank["stacks"], rank["observer_silent_for"] >= 60) == ("old", [], True)


def test_a_rank_in_a_container_is_found_under_its_shell(attempt, start):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*container, "true"]).returncode:
        pytest.skip("this machine allows no namespaces")
    start(HOLD_THE_GIL, wrapper=[*container, "sh", "-c", '"$@"; exit', "sh"])
    rank = attempt.rank_when(3, is_in("stuck"))
    assert rank["answer"] == "signal"
    assert processes.command_of(rank["pid"]) == [sys.executable, "träin.py"]


def test_a_childs_work_counts_and_a_polling_thread_does_not(attempt, start):
    start(
        "import hashlib, subprocess, sys, threading\n"
        "def poll():\n"
        "    with open('/proc/thread-self/comm', 'w') as name: name.write('NCCL Progress 0')\n"
        "    hashlib.pbkdf2_hmac('sha256', b'', b'', 10**9)\n"
        "threading.Thread(target=poll).start()\n"
        "subprocess.run(['sh', '-c', 'while :; do :; done'])"
    )
    before = attempt.rank_when(3, is_in("wait"))["work"]
    rank = attempt.rank_when(
        3, lambda rank: rank["work"]["children_cpu"] > before["children_cpu"] + 0.5
    )
    assert rank["work"]["cpu"] - before["cpu"] < 0.1
    assert [(child["name"], child["is_loader"]) for child in rank["children"]] == [("sh", False)]


@needs_fuse
@pytest.mark.parametrize(
    ("call", "answer"),
    [
        ("open(path)", "thread"),
        ("ctypes.PyDLL(None).open(path.encode(), 0)", "signal"),
        ("threading.Thread(target=open, args=[path]).start(); time.sleep(1000)", "thread"),
    ],
)
def test_a_dead_mount_is_named_with_the_call_and_the_file(attempt, start, tmp_path, call, answer):
    start(f"{MOUNT_DEAD}import threading, time\npath = 'dead mount/{SECRET}.bin'\n{call}")
    rank = attempt.rank_when(3, lambda rank: rank["wait"]["mount"] and rank["answer"] == answer)
    wait = rank["wait"]
    assert (wait["syscall"], wait["mount"]) == ("openat", f"{tmp_path}/dead mount (fuse)")
    assert wait["path"] == f"{tmp_path}/dead mount/{inspector.masked(SECRET, [SECRET])}.bin"


def test_an_inspection_is_made_only_when_asked_for_and_given_once(attempt, start):
    start("import time\ndef train(): time.sleep(1000)\ntrain()")
    attempt.rank_when(3, is_in("train"))
    given = []

    def has_given():
        given.append(attempt.inspector.news(inspect=True, ask_nccl=False))
        return given[-1] is not None

    assert attempt.inspector.news(inspect=False, ask_nccl=False) is None
    wait_until(has_given, "no inspection arrives")
    assert (given[0], [rank["rank"] for rank in given[-1]["ranks"]]) == (None, [3])
    assert attempt.inspector.news(inspect=True, ask_nccl=False) is None


def test_nccls_view_arrives_masked_with_an_inspection(attempt, start):
    port = free_port()
    start(RAS, port, f"MISMATCH {SECRET}", 1, NCCL_RAS_ADDR=f"localhost:{port}")
    wait_until(lambda: "listening" in attempt.log.read_text(), "the server does not start")
    deadline = time.monotonic() + 60
    view = None
    while view is None and time.monotonic() < deadline:
        inspection = attempt.inspector.news(inspect=True, ask_nccl=True)
        view = inspection and inspection["nccl_view"]
        time.sleep(0.05)
    assert view == inspector.masked(f"MISMATCH {SECRET}", [SECRET])
    assert attempt.log.read_text() == "listening\nCLIENT PROTOCOL 2\nTIMEOUT 2\nSTATUS\n"


def test_nccl_is_asked_only_if_no_other_job_shares_its_port(attempt, start):
    port = free_port()
    address = f"127.0.0.1:{port}"
    server = start(RAS, port, "x", 20_000)
    wait_until(lambda: "listening" in attempt.log.read_text(), "the server does not start")
    assert ras.status([], address) is None
    with socket.create_server(("127.0.0.1", port), reuse_port=True):
        assert ras.status([server.pid], address) is None
    assert attempt.log.read_text() == "listening\n"
    assert ras.status([server.pid], address) == "x" * 16384


def test_a_service_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(ras, "_PATIENCE", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert ras.status([os.getpid()], f"127.0.0.1:{mute.getsockname()[1]}") is None
        assert mute.accept()[0].recv(100) == b"CLIENT PROTOCOL 2\n"


def test_a_look_at_the_stacks_survives_a_garbage_collection_at_any_moment():
    """Before 3.11.10, Python 3.11 deadlocks if it frees a thread's local while it lists frames."""
    script = (
        "import gc, threading\n"
        "from gpufleet_observer import motion, stacks\n"
        "def look(look_once):\n"
        "    for allocations in range(1, 40):\n"
        "        gc.collect(); gc.set_threshold(allocations)\n"
        "        cycle = [threading.local()]; cycle.append(cycle); del cycle\n"
        "        look_once()\n"
        "    print(gc.isenabled())\n"
        "for each in (motion.main_spot, stacks.of_other_threads):\n"
        "    thread = threading.Thread(target=look, args=[each]); thread.start(); thread.join()"
    )
    command = [sys.executable, "-B", "-c", script]
    assert subprocess.check_output(command, cwd=OBSERVER, timeout=60) == b"True\nTrue\n"


def test_nccls_recorder_is_read_in_a_mode_that_spoils_no_graph(attempt, start):
    start(
        "import ctypes, sys, threading, time\n"
        "from types import SimpleNamespace as Simulated  # no GPU is here\n"
        "thread = threading.local()\n"
        "def exchange(mode): thread.mode = mode._obj.value\n"
        "def dump(with_entries):\n"
        "    if with_entries: print('mode', getattr(thread, 'mode', 0))\n"
        "    return '{}'\n"
        "ctypes.CDLL = lambda *_: Simulated(cuThreadExchangeStreamCaptureMode=exchange)\n"
        "sys.modules['torch.cuda'] = Simulated(_initialized=True)\n"
        "sys.modules['torch._C._distributed_c10d'] = Simulated(_dump_nccl_trace_json=dump)\n"
        "time.sleep(1000)"
    )
    attempt.rank_when(3, lambda _rank: "mode" in attempt.log.read_text())
    assert attempt.log.read_text().startswith("mode 1")


@pytest.mark.parametrize("is_store", [False, True])
def test_what_send_and_recv_move_is_counted_unless_it_is_the_jobs_store(attempt, start, is_store):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        start(
            "import socket, sys, time\n"
            "peer = socket.create_connection(('127.0.0.1', sys.argv[1]))\n"
            "def wait(): peer.recv(1)\n"
            "def rest(): time.sleep(1000)\n"
            "peer.sendall(bytes(5000)); peer.recv(3000, socket.MSG_WAITALL)\n"
            "wait(); peer.close(); rest()",
            port,
            MASTER_PORT=str(port if is_store else 1),
        )
        with server.accept()[0] as peer:
            peer.sendall(peer.recv(5000, socket.MSG_WAITALL)[:3000])
            attempt.rank_when(3, is_in("wait"))
            attempt.rank_when(3, is_in("wait"))
    work = attempt.rank_when(3, is_in("rest"))["work"]
    assert work["network"] == work["own_network"] == pytest.approx(0 if is_store else 8000, abs=2)


def test_what_a_child_prints_is_told_from_what_a_thread_does(attempt, start):
    start(
        "import os, threading\n"
        "threading.Thread(target=print, args=['x' * 999]).start()\n"
        "os.system('printf 12345; sleep 1000; exit')"
    )
    work = attempt.rank_when(3, lambda rank: len(rank["children"]) == 2)["work"]
    assert 5 <= work["children_written"] < work["written"] - 999
