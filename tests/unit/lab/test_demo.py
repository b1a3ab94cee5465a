from tests.lab.demo import shortfall


def log(before, after):
    steps = ["\n".join(f"step 1 loss {loss}" for loss in losses) for losses in (before, after)]
    return "\nresumed from step 1\n".join(steps)


def test_the_demo_can_fail():
    assert shortfall(log([2.3, 1.5], [1.1, 0.9])) is None
    assert "did not fall" in shortfall(log([2.3, 1.5], [2.3, 0.9]))
    assert "both sides" in shortfall("step 1 loss 2.3\nstep 2 loss 0.9")
