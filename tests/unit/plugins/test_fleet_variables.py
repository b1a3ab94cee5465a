"""The short cuts in reading a fleet's variables must give what Ansible would."""

import json
import os
import subprocess
import sys

import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.alike_hosts import AlikeHosts
from tests.lab.paths import CHECKOUT

SHARED = {
    "bucket": "data",
    "by_rack": "{{ rack }}",
    "groups": {"all": ["a", "b"]},
    "loop": "{{ loop }}",
}


@pytest.mark.parametrize(
    ("value", "is_alike"),
    [
        ("the rack", True),
        ([{"src": "s3://{{ bucket }}"}], True),
        ("{{ groups.all[:2] }}{{ loop }}", True),
        ("{{ lookup('ansible.builtin.env', 'KEY') }}", True),
        ("{{ lookup('env', rack) }}", False),
        ([{"src": "{{ by_rack }}"}], False),
        ({"{{ rack }}": 1}, False),
        ("{{ only_on_b | default(1) }}", False),
        ("{{ lookup('template', 'queues.j2') }}", False),
        ("{{ vars['ra' ~ 'ck'] }}", False),
        ("{% include 'queues.j2' %}", False),
        ("--seed={{ 1000 | ansible.builtin.random }}", False),
        ("run-{{ now().timestamp() }}", False),
    ],
)
def test_hosts_are_alike_only_if_nothing_that_differs_can_be_read(value, is_alike):
    alike = AlikeHosts(["it"])
    assert alike.is_first_of_its_kind({**SHARED, "it": value, "rack": 1})
    second = {**SHARED, "it": value, "rack": 2, "only_on_b": 2}
    assert alike.is_first_of_its_kind(second) != is_alike


PLAY = """
- hosts: all
  gather_facts: false
  vars:
    nccl_validate_enabled: false
    nccl_validate_rdma: "{{ inventory_hostname == 'b' }}"
  tasks:
    - set_fact: {gpu_rack: "{{ inventory_hostname }}{{ '{{ text }}' }}"}
    - assert:
        that:
          - ansible_play_batch | gpufleet.ops.fleet_agrees(hostvars, 'shared')
          - not ansible_play_batch | gpufleet.ops.fleet_agrees(hostvars, 'by_host')
          - (ansible_play_batch | gpufleet.ops.fleet_racks(hostvars))['node-b'] == racks[1]
      vars:
        racks: "{{ ansible_play_batch | map('extract', hostvars, 'gpu_rack') }}"
      run_once: true
    - import_role: {name: gpufleet.ops.nccl_validate}
      ignore_errors: true
    - assert:
        that: [nccl_validate_burn_result is skipped, nccl_validate_result is skipped]

- hosts: a
  gather_facts: false
  strategy: free
  vars:
    nccl_validate_enabled: false
  roles: [gpufleet.ops.nccl_validate]
"""


def test_a_real_play_evaluates_each_hosts_own_and_skips_unwanted_checks_once(tmp_path):
    variables = {
        "ansible_connection": "local",
        "k8s_node_name": "node-{{ inventory_hostname }}",
        "shared": ["{{ ansible_connection }}"],
        "by_host": ["{{ k8s_node_name }}"],
        "gpufleet_rdma": {"misspelt": 1},  # so that the check ends at once
    }
    inventory = {"all": {"hosts": dict.fromkeys("ab"), "vars": variables}}
    (tmp_path / "hosts.json").write_text(json.dumps(inventory))
    (tmp_path / "play.yml").write_text(PLAY)
    environment = {
        **os.environ,
        "ANSIBLE_CALLBACK_PLUGINS": str(CHECKOUT / "tests/support/callbacks"),
        "RECORD_TO": str(tmp_path / "record"),
    }
    command = ["playbook", "-i", tmp_path / "hosts.json", tmp_path / "play.yml"]
    ran = subprocess.run(
        [sys.executable, "-m", "ansible", *command],
        cwd=CHECKOUT,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr

    checks = []
    for entry in map(json.loads, (tmp_path / "record").read_text().splitlines()):
        _before, _run, check = entry["task"].partition("Run the ")
        if check:
            checks.append((check, entry["host"], entry["result"]["outcome"]))
    assert sorted(checks[:-3]) == [
        ("NCCL check", "a", "skipped"),
        ("RDMA check", "a", "skipped"),
        ("RDMA check", "b", "failed"),
        ("burn check", "a", "skipped"),
    ]
    under_free = [outcome for _check, _host, outcome in checks[-3:]]
    assert under_free == ["skipped"] * 3
