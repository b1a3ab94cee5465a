import os

import pytest

from tests.support.lab import Lab


def pytest_collection_modifyitems(items):
    """The tests of site.yml need the lab fresh, and those of the lab itself need the machine without one."""
    first = {"test_lab.py": 0, "test_site.py": 1}
    items.sort(key=lambda item: first.get(item.path.name, 2))


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """The default lab, shared. Each test puts back what it breaks."""
    if os.geteuid() != 0:
        pytest.skip("the lab needs root")
    lab = Lab(tmp_path_factory.mktemp("lab"))
    try:
        lab("up")
        yield lab
    finally:
        lab("down")
