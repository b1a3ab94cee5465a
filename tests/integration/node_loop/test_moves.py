"""Runs that save to their host's own disk move to a spare."""

import pytest

from tests.support.lab import codes
from tests.support.runs import Run, causes

SAVE_EVERY = 40  # steps, of which it takes 10 a second
# It knows nothing of us, and does not save on SIGTERM.
SCRIPT = f"""
import itertools, os, time
start = 0
if os.path.exists("out/step"):
    start = int(open("out/step").read())
    print("Resuming from step", start)
for step in itertools.count(start + 1):
    time.sleep(0.1)
    print("step", step, "loss 0.25")
    if step % {SAVE_EVERY} == 0:
        os.makedirs("out", exist_ok=True)
        with open("out/step", "w") as file:
            file.write(str(step))
"""
# Only the script knows its folder.
TRAINKIT_SCRIPT = """
import itertools, time, torch
from trainkit.checkpoint import Checkpointer
model = torch.nn.Linear(1500, 1500)
optimizer = torch.optim.Adam(model.parameters())
checkpoints = Checkpointer({"model": model, "optimizer": optimizer}, "/mnt/nvme/moving")
for step in itertools.count(checkpoints.restore() + 1):
    time.sleep(0.1)
    model(torch.ones(1500)).square().mean().backward()
    optimizer.step()
    checkpoints.step(step)
"""


@pytest.mark.long
def test_own_code_moves_with_its_next_save(lab):
    with Run(lab) as run:
        run.start(SCRIPT, checkpoint_dir="out", spares=["node3"], max_restarts=0)
        run.await_step()
        step_before = run.journal()["attempts"][0]["last_step"]
        try:
            out = lab.module(
                "node1", "node_maintenance", state="out", reason="firmware", wait_for_save=True
            ).succeeded()
            info = lab.module("localhost", "supervised_run_info", name=run.name).result
            left_behind = run.processes("node1")
        finally:
            lab.module("node1", "node_maintenance", state="in").succeeded()
    lab.on("node1", "rm -rf out")
    lab.on("node3", "rm -rf out")

    assert out.result["moved_runs"] == [run.name]
    assert "run_moved" in codes(out.result)
    assert causes(info) == [("moved", None), (None, None)]
    assert (info["hosts"], info["restarts"], left_behind) == (["node3"], 0, [])
    left, arrived = info["attempts"]
    assert arrived["saved_step"] >= step_before
    assert arrived["resumed_from"] == left["last_step"] // SAVE_EVERY * SAVE_EVERY > step_before


@pytest.mark.long
def test_a_one_host_trainkit_run_moves_from_the_very_step_and_back(lab):
    def move_off(host):
        try:
            out = lab.module(host, "node_maintenance", state="out", reason="cable").succeeded()
            assert "run_moved" in codes(out.result)
        finally:
            lab.module(host, "node_maintenance", state="in").succeeded()

    with Run(lab, "gpt") as run:
        run.start(TRAINKIT_SCRIPT, spares=["node3"], trainkit=True, max_restarts=0)
        run.await_step()
        move_off("node1")
        move_off("node3")  # node1 still has its older save
        attempts = run.journal()["attempts"]
    lab.on("node1", "rm -rf /mnt/nvme/moving")
    lab.on("node3", "rm -rf /mnt/nvme/moving")

    first, second, third = attempts
    assert [each["hosts"] for each in attempts] == [["node1"], ["node3"], ["node1"]]
    assert third["resumed_from"] == second["last_step"] > second["resumed_from"]
    assert second["resumed_from"] == first["last_step"] > 0
