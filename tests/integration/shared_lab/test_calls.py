"""A call of our code reaches a real sshd in one round trip, without our ansible.cfg."""

import json

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import Request, request
from ansible_collections.gpufleet.ops.plugins.module_utils._repair.reboot import read_boot
from tests.support.lab import needs_root

pytestmark = needs_root

NODE = "node4"
USERS = "plain typist careful"
MAKE_USERS = f"""
for user in {USERS}; do
    useradd -m -p '*' $user
    install -D -o $user -m 600 /root/.ssh/authorized_keys /home/$user/.ssh/authorized_keys
    chmod 700 /home/$user
done
echo careful:opensesame | chpasswd -c SHA512
echo 'echo Welcome' > /home/plain/.ssh/rc
cat > /etc/sudoers.d/calls <<END
plain,typist ALL=(ALL) NOPASSWD: ALL
careful ALL=(ALL) ALL
Defaults:typist requiretty
END
"""
REMOVE_USERS = f"rm /etc/sudoers.d/calls; for user in {USERS}; do userdel -rf $user; done"

PIPED = {
    "root": {},
    "noisy": {"user": "plain"},
    "sudo": {"user": "plain", "become": True},
    "unprivileged": {"user": "plain", "become": True, "become_user": "typist"},
    "password": {"user": "careful", "become": True, "become_password": "opensesame"},
    "forced-terminal": {},
}
COPIED = {
    "requiretty": {"user": "typist", "become": True},
    "su": {"become": True, "become_method": "su", "become_user": "careful"},
    "chosen": {"pipelining": False},
}


def counting_ssh(lab, trips):
    path = lab.scratch(f'#!/bin/sh\necho trip >> {trips}\nexec ssh "$@"\n')
    path.chmod(0o755)
    return str(path)


@pytest.fixture(scope="module")
def called(lab):
    """Each way makes a call that works and one that crashes. Gives the run and the round trips."""
    node = json.loads(lab.shell(f"ansible-inventory --host {NODE}"))
    connection = {name: value for name, value in node.items() if name.startswith("ansible_")}
    trips = {}
    hosts = {}
    for way, settings in (PIPED | COPIED).items():
        trips[way] = lab.scratch()
        hosts[way] = connection | {f"ansible_{name}": value for name, value in settings.items()}
        hosts[way]["ansible_ssh_executable"] = counting_ssh(lab, trips[way])
    hosts["forced-terminal"]["ansible_ssh_extra_args"] = f"-F {lab.scratch('RequestTTY force')}"

    crash = Request("read_boot", {"no_such_argument": 1}, read_boot.__module__)
    module = "gpufleet.ops._repair_node"
    tasks = [
        {"name": "works", module: request(read_boot).as_options()},
        {"name": "crashes", module: crash.as_options(), "ignore_errors": True, "no_log": True},
    ]
    play = {"hosts": "all", "gather_facts": False, "tasks": [{"block": tasks, "timeout": 60}]}
    playbook = lab.scratch(json.dumps([play]), ".yml")
    inventory = lab.scratch(json.dumps({"all": {"hosts": hosts}}), ".yml")
    lab.on(NODE, MAKE_USERS)
    try:
        ran = lab.ansible("ansible-playbook", playbook, "-i", inventory, "-vvv", cwd=lab.state)
        owners = lab.on(NODE, "stat -c '%U %a' /home/*/.local/state/gpufleet/bytecode")
    finally:
        lab.on(NODE, REMOVE_USERS)
    counts = {way: len(path.read_text().split()) for way, path in trips.items()}
    return ran, counts, owners.splitlines()


def test_every_way_to_connect_and_become_gets_its_reply(called):
    ran, _trips, _owners = called
    assert ran.outcomes("works") == dict.fromkeys(PIPED | COPIED, "ok"), ran.output
    assert all(result["boot_id"] for result in ran.task("works").values())


def test_a_call_is_one_round_trip_and_a_crash_is_not_repeated(called):
    ran, trips, _owners = called
    assert set(ran.outcomes("crashes").values()) == {"failed"}
    assert {way: trips[way] for way in PIPED} == dict.fromkeys(PIPED, 2)


def test_sudo_is_asked_only_once_to_do_without_a_terminal(called):
    _ran, trips, _owners = called
    assert trips["chosen"] > 2
    assert trips["requiretty"] == trips["chosen"] + 1


def test_each_user_keeps_its_own_bytecode(called):
    _ran, _trips, owners = called
    assert {f"{user} 700" for user in USERS.split()} <= set(owners)


def test_no_request_is_shown(called):
    ran, _trips, _owners = called
    assert request(read_boot).as_options()["request"] not in ran.output
    assert "opensesame" not in ran.output
