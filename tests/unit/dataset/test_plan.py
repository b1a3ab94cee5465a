import os
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.download import shown
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.folder_origin import folder_plan
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.plan import Item, Plan
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.rclone_names import by_encoding
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.spec import spec_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.swarm import Wanted, roles
from tests.support.hosts import write_tree
from tests.support.options import options_of, refusal


@pytest.mark.parametrize("name", ["../up", "/root", "a/../../b", "a//b", ""])
def test_a_name_cannot_lead_out(name):
    assert refusal(Plan, "", {name: Item(0, "")}).code == "unsafe_name"


@given(st.sets(st.text("a/\n\r\x7f\u240a\u201b\uff0f\uff0e", max_size=3)))
def test_each_name_has_a_line_of_its_own_in_rclones_list(names):
    lines = []
    for encoding, group in by_encoding(names, "").items():
        spellings = "\n".join(encoding.spelled(name) + "." for name in group)
        lines += set(spellings.splitlines())
    assert len(lines) == len(names)


def test_a_plan_that_an_earlier_release_stored():
    packed = zlib.compress(b'["listing", {"a": [1, "md5:0f", null]}]')
    assert Plan.unpacked(packed) == Plan("listing", {"a": Item(1, "md5:0f")})


def found(source=None, **more):
    held = source and {"source": source, "digest": "d", "damaged": []}
    return {"held": held, "foreign": False, "needs_cleanup": False, **more}


def test_nodes_that_have_it_stand_in_for_the_origin():
    nodes = {
        "has": found("s"),
        "stale": found("old"),
        "new": found(),
        "theirs": found(foreign=True),
    }
    role = roles(nodes, Wanted(is_archive=False, source="s"), peers=True)["new"]
    assert (role["holders"], role["owners"], role["digest"]) == (["has"], ["stale", "new"], "d")
    assert roles({"has": found("s")}, Wanted(is_archive=False, source="s"), peers=True) == {}


def test_one_node_fetches_an_archive():
    work = roles(dict.fromkeys("abc", found()), Wanted(is_archive=True, source="s"), peers=True)
    assert [(work[host]["holders"], work[host]["owners"]) for host in "ab"] == [
        ([], ["a"]),
        (["a"], ["b", "c"]),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"src": "relative"},
        {"src": "http://h/a.tar"},
        {"src": "/a", "dest": "/"},
        {"src": "/a", "mode": 644},
        {"src": "/a", "mode": 444},
    ],
)
def test_bad_options(options):
    assert (
        refusal(spec_of, options_of("dataset_stage", **{"dest": "/d", **options})).code
        == "bad_option"
    )


def test_the_preset_tries_mirrors_first_and_keeps_the_official_checksum():
    spec = spec_of(
        options_of("dataset_stage", preset="cifar10", dest="/d/", mirrors=["http://near/c.tgz"])
    )
    assert (spec["urls"][0], spec["checksum"], spec["dest"]) == (
        "http://near/c.tgz",
        "md5:c58f30108f718f92721af3b95e74349a",
        "/d",
    )


def test_another_folder_is_another_source_whatever_its_sizes_and_times(tmp_path):
    for path in write_tree(tmp_path, {"v1/shard": "1", "v2/shard": "2"}).glob("*/shard"):
        os.utime(path, (0, 0))
    one, other = folder_plan(tmp_path / "v1"), folder_plan(tmp_path / "v2")
    assert one.source != other.source
    assert one.items != other.items


@pytest.mark.parametrize("login", ["", "bob@", "bob:a/b@c@"])
def test_addresses_are_shown_without_secrets(login):
    assert shown(f"https://{login}host/a.tar?signature=x") == "https://host/a.tar"
