"""A script that knows nothing of us, and does not save on SIGTERM, moves right after a save."""

import pytest

from tests.support.lab import codes
from tests.support.runs import Run, causes

SAVE_EVERY = 40  # steps, of which it takes 10 a second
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
