import pytest

from tests.support.lab import running_lab


def pytest_collection_modifyitems(items):
    """Files with labs of their own come before the shared one starts, and the tests of site.yml need that fresh."""
    order = {"test_lab.py": 0, "test_site.py": 1}
    items.sort(key=lambda item: order.get(item.path.name, 0 if hasattr(item.module, "running_lab") else 2))


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """The default lab, shared. Each test puts back what it breaks."""
    yield from running_lab(tmp_path_factory)
