import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import masking
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import log_tail
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.files import NodeFiles
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.log_follower import (
    LogFollower,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.crash_log import CrashLog


@pytest.mark.parametrize(
    ("name", "value", "logged"),
    [
        ("HF_TOKEN", "hunter22", "401 for hunter22"),
        ("DB", "postgres://me:hunter22@db/x", "password hunter22 refused"),
        ("DB", "postgres://me:hunter%4022@db/x", "password hunter@22 refused"),
        ("DB", "redis://:hun/ter@22@db", "redis://:hun/ter@22@db"),
        ("REPO", "https://hunter22@git.test/x", "cloning https://hunter22@git.test/x"),
        ("DATA", "https://store.test/a?sv=1&sig=hunter22", "GET /a?sig=hunter22"),
        ("ODBC", "Server=db;Pwd=hunter22;", "Pwd=hunter22"),
        ("CONFIG", '{"api_key": "hunter22"}', "bad key hunter22"),
        ("SSH_KEY", "-----BEGIN-----\nhunter22\n-----END-----", "line hunter22"),
        ("OTHER", "x", "https://me:hunter22@from.elsewhere.test"),
    ],
)
def test_secrets_are_found_within_values(name, value, logged):
    masked = masking.masked(logged, masking.secrets_in({name: value}))
    assert masking.MASK in masked
    assert "hun" not in masked


def test_what_is_no_secret_stays_readable():
    env = {
        "MAX_TOKENS": "100000",
        "TOKENIZERS_PARALLELISM": "false",
        "DATA": "/mnt/nvme/data",
        "AUTHOR": "someone",
    }
    assert masking.secrets_in(env) == []


@given(before=st.integers(0, 2100), length=st.integers(6, 900))
def test_no_cut_leaves_a_piece_of_a_secret(tmp_path_factory, before, length):
    secret, log = "Z" * length, tmp_path_factory.mktemp("ranks") / "log"
    log.write_text(f"ValueError: {'.' * before}{secret}{'.' * 3000}\n")
    follower = LogFollower(log, CrashLog(), [secret])
    follower.catch_up()
    files = NodeFiles("run")
    files.masks = log.with_name("masks.json")
    files.add_fingerprints(masking.fingerprints_of([secret], "run"))
    quoted = [follower.log.cause()[1], follower.last_line, log_tail.tail("run", str(log), 1)["log"]]
    assert all(each.startswith("ValueError") and "Z" not in each for each in quoted)


def test_a_log_is_shown_as_a_terminal_would(tmp_path):
    (tmp_path / "log").write_bytes(b"first\n\x1b[32mgreen\x1b[0m\r\n\n\r 1/3\r 2/3\r 3/3\nlast")
    assert log_tail.tail("run", str(tmp_path / "log"), 3) == {"log": "green\n 3/3\nlast"}
