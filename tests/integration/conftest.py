import pytest

from tests.support.lab import running_lab

# The files of one lab run in this order, and the tests of site.yml need theirs fresh.
SHARING_A_LAB = ("site", "jobs", "kubernetes_objects", "nodes", "placeholders")
# The longest first, so that the workers end together. Files that are not named come last.
ORDER = (
    "nccl_check",
    "supervised_run",
    *SHARING_A_LAB,
    "own_code",
    "frameworks",
    "dataset_stage",
    "as_a_stranger",
    "upgrade",
    "lab",
)


def file_of(item):
    return item.path.stem.removeprefix("test_")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    items.sort(
        key=lambda item: ORDER.index(file_of(item)) if file_of(item) in ORDER else len(ORDER)
    )
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group("shared" if file_of(item) in SHARING_A_LAB else file_of(item))
        )


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """The default lab, shared. Each test puts back what it breaks."""
    yield from running_lab(tmp_path_factory)
