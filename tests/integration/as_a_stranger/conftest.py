"""A chain of fixtures goes the user's way, from init on, and records what was seen."""

# ruff: noqa: F401  # pytest finds the fixtures here

import pytest

from tests.integration.as_a_stranger.accounts import as_account
from tests.integration.as_a_stranger.deploying import (
    deployment,
    first_site,
    initialised,
    my_cluster,
    on_my_cluster,
    refusal,
)
from tests.integration.as_a_stranger.installing import home
from tests.integration.as_a_stranger.operating import manual, runner
from tests.support.lab import running_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "2")
