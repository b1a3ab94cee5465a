import pytest

from tests.support.lab import running_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    """Two hosts and a spare. Each test leaves all three in service, and no run going."""
    yield from running_lab(tmp_path_factory, "--nodes", "3")
