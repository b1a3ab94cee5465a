import pytest


@pytest.fixture(autouse=True)
def own_state_home(tmp_path_factory, monkeypatch):
    """Many tasks add to the nodes' history, which must not be that of whoever runs the tests."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
