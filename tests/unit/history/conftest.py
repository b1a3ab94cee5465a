import os

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._history import store
from tests.support.histories import Site


@pytest.fixture
def site(monkeypatch):
    """Its healthy hosts have been looked at once."""
    site = Site()
    monkeypatch.setattr(store, "time", site)
    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)
    site.look()
    return site
