"""Gives the tests of one lab to one worker. Each file here, and each folder, has its own lab."""

from pathlib import Path

import pytest

# So that the workers end together. No test depends on this, and those not named come last.
LONGEST_FIRST = (
    "site",
    "supervised_run",
    "as_a_stranger",
    "node_loop",
    "frameworks",
    "silent_faults",
    "nccl_check",
    "example_inventory",
    "soft_roce",
    "shared_lab",
    "own_code",
    "dataset_stage",
    "capacity",
    "upgrade",
    "lab",
)


def lab_of(item):
    if item.path.parent != Path(__file__).parent:
        return item.path.parent.name
    return item.path.stem.removeprefix("test_")


def turn_of(item):
    lab = lab_of(item)
    if lab in LONGEST_FIRST:
        return LONGEST_FIRST.index(lab)
    return len(LONGEST_FIRST)


def pytest_addoption(parser):
    parser.addoption(
        "--reverse",
        action="store_true",
        help="run the tests of each lab in reverse, to show that none depends on the order",
    )
    parser.addoption("--long", action="store_true", help="also run the tests that are marked long")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(config, items):
    if config.getoption("reverse", default=False):
        items.reverse()
    items.sort(key=turn_of)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(lab_of(item)))
        if item.get_closest_marker("long") and not config.getoption("long", default=False):
            item.add_marker(pytest.mark.skip("too long for CI; `make test-long` runs it"))
