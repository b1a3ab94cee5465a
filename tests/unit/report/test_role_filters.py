"""The filters that decide for the roles, called through Ansible's templating as a role would."""

import pytest
from ansible.template import Templar, trust_as_template


def evaluated(expression, **variables):
    return Templar(variables=variables).evaluate_expression(trust_as_template(expression))


@pytest.mark.parametrize(
    ("groups", "pattern"),
    [
        ({"gpu_nodes": ["a"]}, "~^gpu_(nodes|spares)$"),
        ({"gpu_nodes": [], "gpu_spares": ["a"]}, "localhost"),
        ({}, "localhost"),
    ],
)
def test_a_play_without_gpu_nodes_runs_on_the_controller(groups, pattern):
    assert evaluated("groups | gpufleet.ops.fleet_pattern", groups=groups) == pattern


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ({"queues": [{"name": "a"}]}, {"queues": [{"name": "a"}]}, True),
        ({"queues": [{"name": "a"}]}, {"queues": [{"name": "A"}]}, False),
        ({"queues": [{"name": "a"}]}, {}, False),
        ({"queues": []}, {}, True),
    ],
)
def test_hosts_agree_only_on_equal_lists(first, second, agree):
    expression = "['a', 'b'] | gpufleet.ops.fleet_agrees(hosts, 'queues')"
    assert evaluated(expression, hosts={"a": first, "b": second}) is agree


def fingerprints(*datasets):
    return list(evaluated("datasets | gpufleet.ops.dataset_fingerprints", datasets=list(datasets)))


def test_a_fingerprint_follows_the_values_and_not_their_order():
    dataset = {"src": "/from", "dest": "/to"}
    assert fingerprints(dataset) == fingerprints({"dest": "/to", "src": "/from"})
    assert fingerprints(dataset) != fingerprints({**dataset, "src": "/elsewhere"})


def test_a_dataset_may_omit_an_option():
    assert len(fingerprints({"dest": "/to", "checksum": trust_as_template("{{ omit }}")})) == 1


def test_a_dataset_that_is_staged_again_has_one_result():
    earlier = [{"dest": "/a", "files": 1}, {"dest": "/b", "files": 2}]
    latest = {"dest": "/a", "files": 3}
    expression = "earlier | gpufleet.ops.dataset_results(latest)"
    assert evaluated(expression, earlier=earlier, latest=latest) == [earlier[1], latest]


def launch_options(run, restart=None, shared=None):
    expression = "run | gpufleet.ops.run_launch_options(restart, shared)"
    return evaluated(expression, run=run, restart=restart, shared=shared)


def test_restart_in_the_inventory_restarts_only_a_changed_run():
    options = launch_options({"name": "gpt", "restart": True})
    assert options["restart"] is False
    assert options["restart_if_changed"] is True


def test_only_the_named_run_is_restarted():
    assert launch_options({"name": "gpt"}, restart="gpt")["restart"] is True
    assert launch_options({"name": "bert"}, restart="gpt")["restart"] is False


def test_a_launch_leaves_the_waiting_to_a_later_task():
    options = launch_options({"name": "gpt", "wait": "yes"}, shared={"ignore_preflight": ["a"]})
    assert options["wait"] is False
    assert options["ignore_preflight"] == ["a", "controller_short_lived"]


def test_a_runs_own_empty_list_beats_the_shared_one():
    options = launch_options({"ignore_preflight": []}, shared={"ignore_preflight": ["a"]})
    assert options["ignore_preflight"] == []


@pytest.mark.parametrize(
    ("entry", "arguments", "restart", "wait"),
    [
        ({"wait": True}, "", False, False),
        ({"wait": "yes", "restart": True}, "waiting=true", False, True),
        ({}, "waiting=true, restart='job'", False, False),
        ({}, "restart='job'", True, False),
        ({"restart": "no"}, "restart='job'", False, False),
        ({"restart": True}, "", True, False),
    ],
)
def test_a_job_is_restarted_when_submitted_and_waited_for_later(entry, arguments, restart, wait):
    options = evaluated(
        f"job | gpufleet.ops.job_options({arguments})", job={"name": "job", **entry}
    )
    assert (options["restart"], options["wait"]) == (restart, wait)


def test_a_dry_run_does_not_miss_what_earlier_steps_would_have_made():
    job = {"ignore_checks": ["own"]}
    dry = evaluated("job | gpufleet.ops.job_options(after_dry_run=true)", job=job)
    assert {"own", "queue_missing"} <= set(dry["ignore_checks"])
    assert evaluated("job | gpufleet.ops.job_options", job=job)["ignore_checks"] == ["own"]


@pytest.mark.parametrize(("wait", "any_waits"), [("no", False), ("yes", True)])
def test_the_overview_names_the_entries_and_says_whether_one_waits(wait, any_waits):
    entries = [{"name": "a"}, {"wait": wait}]
    overview = evaluated("entries | gpufleet.ops.training_overview", entries=entries)
    assert overview == {"names": ["a"], "any_waits": any_waits}
