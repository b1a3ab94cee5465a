import pytest

from tests.support.lab import running_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    """It ends with this folder's tests, as an idle control plane slows the tests that follow."""
    yield from running_lab(tmp_path_factory)
