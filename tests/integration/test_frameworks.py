"""Stock Hugging Face, Lightning and plain PyTorch scripts, through site.yml and three faults."""

import pytest

from tests.benchmarks.ordeal import OwnCode
from tests.support.lab import codes, running_lab
from tests.support.runs import causes

SHARED_OPTIONS = """
gpufleet_training:
  nproc_per_node: 1
  require_cuda: false
  env: {OMP_NUM_THREADS: 1}
  node_timeout: 10
"""
SAVES = 10  # enough for the faults on a fast machine


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "3", "--ssh-only")


def launch(lab, run, steps):
    """The run names nothing but its code, command and checkpoint_dir beside its hosts."""
    spares = lab.scratch("[gpu_spares]\nnode3\n", ".ini")
    shared = lab.scratch(SHARED_OPTIONS, ".yml")
    flags = ("-i", lab.state / "inventory", "-i", spares, "-e", f"@{shared}", "--tags=train")
    lab.site(*flags, gpufleet_runs=[run.declared(steps)], gpufleet_datasets=[]).succeeded()


@pytest.mark.parametrize(
    ("example", "every", "arguments"),
    [
        pytest.param("huggingface", 80, ["--model=tiny"], marks=pytest.mark.long),
        pytest.param("lightning", 150, [], marks=pytest.mark.long),
        ("plain", 200, []),
    ],
)
def test_it_resumes_from_its_newest_whole_save_and_ends_as_if_undisturbed(
    lab, example, every, arguments
):
    steps = SAVES * every
    arguments = [*arguments, f"--save-every={every}"]
    run = OwnCode(lab, lab.state, f"{example}-hit", example, *arguments)
    launch(lab, run, steps)
    run.await_training()
    run.suffer("kill_rank", rank=1)
    run.suffer("tear_checkpoint", rank=0)
    safe_before_power_off = run.safe_step()
    with lab.fault("node1", "off"):
        run.until(lambda: run.attempt()["hosts"] == ["node3", "node2"], "no spare stands in")
    run.await_end()

    info = lab.module("localhost", "supervised_run_info", name=run.name, log_lines=5).result
    killed, torn, powered_off, last = info["attempts"]
    assert causes(info) == [
        ("killed", "node2"),
        ("killed", "node1"),
        ("node_lost", "node1"),
        ("none", None),
    ]
    assert info["status"] == "done"
    assert info["last_step"] == steps
    assert set(codes(info)) == {"checkpoint_moved_aside"}
    ranks = [(each["rank"], each["host"], each["step"]) for each in info["ranks"]]
    assert ranks == [(0, "node3", steps), (1, "node2", steps)]
    assert 0 < info["goodput"] < 1
    assert info["checkpoint"]["hosts"] == ["node2", "node3"]
    # A save counts as whole once a step or two have followed it.
    newest_whole = {(killed["last_step"] - late) // every * every for late in (1, 4)}
    assert torn["resumed_from"] in newest_whole
    assert powered_off["resumed_from"] == torn["last_step"] - every
    assert last["resumed_from"] >= safe_before_power_off - 2

    calm = OwnCode(lab, lab.state, f"{example}-calm", example, *arguments)
    calm.start(steps, spares=[], standby=False, wait=True, stall_timeout=0)
    assert f"final weights {calm.weights()}" in info["log"]
