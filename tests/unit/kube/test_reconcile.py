import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.kinds import QUEUE, SECRET
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.reconcile import (
    difference,
    labelled,
    reconcile,
)
from tests.support.options import refusal

LIVE = labelled(QUEUE.manifest({"name": "a"}, spec={"parent": "root"}))
WANTED = QUEUE.manifest({"name": "a"}, spec={"parent": "teams"})


def conflict(*fields):
    causes = [{"reason": "FieldManagerConflict", "field": field} for field in fields]
    return {
        "kind": "Status",
        "reason": "Conflict",
        "message": f"Apply failed with {len(fields)} conflicts: {' '.join(fields)}",
        "details": {"causes": causes},
    }


def set_parent(api):
    return reconcile(
        api, QUEUE, WANTED, LIVE, adopt=False, check_mode=False, filled_in=".spec.parent"
    )


def test_an_object_that_would_stay_the_same_is_not_written(api, server):
    server.answers += [(200, LIVE)]
    assert set_parent(api) == {"changed": False, "object": LIVE}
    ((path, _token),) = server.requests
    assert "dryRun=All" in path


def test_a_controllers_default_is_taken_over(api, server):
    server.answers += [(200, WANTED), (409, conflict(".spec.parent")), (200, WANTED)]
    assert set_parent(api)["diff"]["after"] == {"spec": {"parent": "teams"}}
    forced = ["force=true" in path for path, _token in server.requests]
    assert forced == [True, False, True]


@pytest.mark.parametrize(
    "fields",
    [
        [],
        [".spec.weight"],
        [".spec.parent", ".spec.weight"],
        [".spec.parent", *(f".spec.capability.r{number}" for number in range(10))],
    ],
)
def test_no_other_conflict_is_forced(api, server, fields):
    server.answers += [(200, WANTED), (409, conflict(*fields))]
    assert refusal(set_parent, api).code == "field_conflict"
    assert len(server.requests) == 2


def test_a_diff_shows_no_secret():
    metadata = {"name": "s3", "annotations": {"last-applied": "s3cr3t"}}
    before = SECRET.manifest(metadata, data={"id": "me", "key": "s3cr3t"})
    after = SECRET.manifest(metadata, data={"id": "me", "key": "0ther"})
    diff = difference(SECRET, before, after)
    assert diff["before"] == {"data": {"id": "hidden", "key": "hidden"}}
    assert diff["after"] == {"data": {"id": "hidden", "key": "hidden, new"}}
