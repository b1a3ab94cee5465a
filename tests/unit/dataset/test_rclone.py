"""What rclone prints, played back by a script in its place."""

import json

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import rclone
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.bucket_origin import Bucket
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.incoming import Incoming
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.meter import Meter
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.plan import Item, Plan
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.s3_settings import settings_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.spec import spec_of
from tests.support.options import options_of, refusal

LISTING = [
    "[",
    '{"Path":"a\\nb","Size":3,"ModTime":"2024-05-01T10:00:00Z","Hashes":{"md5":"0f"}},',
    '{"Path":"parts","Size":9,"ModTime":"2024-05-01T11:00:00Z"}',
    "]",
]


@pytest.fixture
def play_back(tmp_path, monkeypatch):
    """Installs the only rclone that can be found."""
    program = tmp_path / "rclone"
    monkeypatch.setattr(rclone, "SHIPPED", str(program))
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(listing=(), log=(), exit_code=0, version="v1.71.2"):
        (tmp_path / "listing").write_text("".join(f"{line}\n" for line in listing))
        (tmp_path / "log").write_text("".join(f"{line}\n" for line in log))
        program.write_text(
            "#!/bin/sh\n"
            f'[ "$1" = version ] && echo rclone {version} && exit\n'
            # The log comes in the middle of a line of the listing, as it does from rclone.
            f"/usr/bin/head -c 20 {tmp_path}/listing\n"
            f"/bin/cat {tmp_path}/log >&2\n"
            f"/usr/bin/tail -c +21 {tmp_path}/listing\n"
            f"exit {exit_code}\n"
        )
        program.chmod(0o755)

    return install


def bucket(meter=None, **s3):
    options = options_of("dataset_stage", src="s3://data/set", dest="/d", s3=s3)
    return Bucket(spec_of(options), meter or Meter(), check_mode=True)


def logged(level, message, **more):
    return json.dumps({"level": level, "msg": message, **more})


@pytest.mark.parametrize(
    ("version", "usable"), [("v1.62.2", False), ("v1.63.0", True), ("", False)]
)
def test_an_old_rclone_counts_as_none(play_back, version, usable):
    play_back([], version=version)
    assert bool(rclone.find()) == usable


def test_a_listing_tags_each_file_with_its_md5_or_else_its_time(play_back):
    play_back(LISTING)
    items = bucket().plan().items
    assert items["a\nb"] == Item(3, "md5:0f")
    assert items["parts"].tag.startswith("time:2024-05-01T11:00:00Z@")
    assert bucket(etag_is_md5=False).plan().items["a\nb"].md5 is None


def test_a_notice_about_the_bucket_is_no_file(play_back):
    play_back(LISTING, [logged("notice", "Switched region", object="S3 bucket data")])
    assert list(bucket().plan().items) == ["a\nb", "parts"]


@pytest.mark.parametrize("line", ['{"Path":"a"}', '{"Path":"a","Si', "7", '{"msg":"hello"}'])
def test_a_listing_that_makes_no_sense_is_not_taken_for_a_shorter_one(play_back, line):
    play_back([*LISTING[:-1], line, "]"])
    finding = refusal(bucket().plan)
    assert finding.code == "origin_failed"
    assert finding.message.endswith(line)


def test_the_first_try_without_keys_is_the_last(play_back, tmp_path):
    """The metadata service takes seconds to stay silent, and rclone would ask it six times."""
    cause = "failed to refresh cached credentials, no EC2 IMDS role found, deadline exceeded"
    play_back(log=[logged("debug", f"low level retry 1/2 (error {cause})")])
    program = tmp_path / "rclone"
    program.write_text(program.read_text().replace("exit 0", "exec /bin/sleep 600"))
    assert refusal(bucket().plan).code == "s3_no_credentials"


@pytest.mark.parametrize(
    ("s3", "provider"),
    [
        ({}, "AWS"),
        ({"addressing_style": "virtual"}, "AWS"),
        ({"addressing_style": "path"}, "Other"),
    ],
)
def test_paths_on_aws_need_another_provider(s3, provider):
    spec = spec_of(options_of("dataset_stage", src="s3://data/set", dest="/d", s3=s3))
    assert settings_of(spec["s3"])["RCLONE_S3_PROVIDER"] == provider


def test_a_copy_yields_whole_files_and_counts_each_byte_once(play_back, tmp_path):
    play_back(
        log=[
            logged("notice", "Switched region", object="S3 bucket data"),
            logged("info", "Copied (new)", object="not asked for"),
            logged("info", "Copied (new)"),
            logged("info", "", stats={}),
            '{"level": "info"}',
            "{cut short",
            "7",
            logged("info", "", stats={"bytes": 2}),
            logged("info", "Copied (new)", object="a\u240ab"),
            logged("info", "Set directory modification time", object="folder"),
            logged("info", "", stats={"bytes": 3}),
        ]
    )
    meter = Meter()
    incoming = Incoming(tmp_path / "incoming", Plan("", {"a\nb": Item(3, "")}))
    assert list(bucket(meter).fetch(["a\nb"], incoming)) == ["a\nb"]
    assert meter.moved == {"origin": 3, "peers": 0}


@pytest.mark.parametrize(
    ("lines", "code", "ending"),
    [
        ([logged("error", "403"), logged("error", "gave up")], "origin_failed", "/set/: 403"),
        ([logged("error", "no space left on device")], "no_space", "left on device"),
        (["panic: out of memory", ""], "origin_failed", "panic: out of memory"),
        (["Failed to lsjson: Denied", "\tstatus: 403"], "origin_failed", "Denied status: 403"),
        ([logged("notice", "Failed: 400"), logged("info", "Done")], "origin_failed", "Failed: 400"),
        ([], "origin_failed", "it exited with 3"),
        ([logged("debug", "X-Amz-Security-Token: a")[:-2]], "origin_failed", "it exited with 3"),
    ],
)
def test_a_failure_quotes_its_first_cause(play_back, lines, code, ending):
    play_back(log=lines, exit_code=3)
    finding = refusal(bucket().plan)
    assert finding.code == code
    assert finding.message.endswith(ending)


def test_an_old_rclone_that_fails_is_named_as_the_cause(play_back):
    play_back(log=["Error: unknown flag: --inplace"], exit_code=1, version="v1.62.2")
    assert refusal(bucket().plan).code == "rclone_missing"
