"""A fault's way into the history and into `kubectl describe node`."""

import pytest

PORT_STATE = "/sys/class/infiniband/mlx5_3/ports/1/state"


def label(lab):
    return lab.ansible("ansible-playbook", "playbooks/label.yml", "--limit", "node2")


def events_of(lab, host):
    return lab.module(host, "node_history_info").succeeded().result["events"]


def codes_since(lab, before):
    return [event["code"] for event in events_of(lab, "node2") if event not in before]


def event_writes(lab):
    return [write for write in lab.writes() if "/events" in write[1]]


@pytest.fixture(autouse=True)
def forgotten_afterwards(lab):
    """Or other tests would find a repeat offender."""
    yield
    lab.shell("rm -rf $XDG_STATE_HOME/gpufleet/history")


def test_a_port_that_goes_down_and_comes_back_is_two_events_that_kubectl_shows(lab):
    before = events_of(lab, "node2")

    lab.on("node2", f"echo '1: DOWN' > {PORT_STATE}")
    try:
        label(lab)
        written = event_writes(lab)
        label(lab)
        assert event_writes(lab) == written
    finally:
        lab.on("node2", f"echo '4: ACTIVE' > {PORT_STATE}")
    label(lab).succeeded()

    assert codes_since(lab, before) == ["port_down", "health_cleared"]
    shown = lab.kubectl("describe", "node", "node2").partition("\nEvents:")[2]
    assert "PortDown" in shown
    assert "HealthCleared" in shown
    assert "mlx5_3:1" in shown


@pytest.mark.long
def test_a_swapped_card_is_noted_and_a_host_that_is_down_is_answered_for(lab):
    label(lab).succeeded()
    before = events_of(lab, "node2")

    def swap(description):
        description["gpus"][2].update(uuid="GPU-0000-new", serial="1650000000001")

    with lab.hardware("node2", swap):
        label(lab).succeeded()
    with lab.fault("node2", "cut"):
        (swapped,) = [event for event in events_of(lab, "node2") if event not in before]
    label(lab).succeeded()

    assert swapped["code"] == "gpu_swapped"
    assert "serial 1650000000001" in swapped["message"]
