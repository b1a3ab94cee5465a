"""Ownership and drift, against the real API server."""

from tests.support.lab import codes


def outcomes(results):
    return [result["outcome"] for result in results]


def test_a_queue_is_made_once_and_follows_its_options(lab):
    queue = {"name": "life", "capability": {"memory": "1Gi", "cpu": 2}}
    results = lab.series(
        "localhost",
        "volcano_queue",
        {**queue, "_check": True},
        queue,
        {**queue, "capability": {"memory": "1024Mi", "cpu": "2000m"}},
        {**queue, "capability": {"cpu": 2}},
        {**queue, "capability": {"cpu": "lots"}},
    )
    assert outcomes(results) == ["changed", "changed", "ok", "changed", "failed"]
    assert lab.get("queue", "life")["spec"]["capability"] == {"cpu": "2"}


def test_someone_elses_queue_needs_adopt(lab):
    theirs = {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "Queue",
        "metadata": {"name": "theirs"},
        "spec": {"weight": 5, "reclaimable": True},
    }
    lab.apply(theirs)
    same, refused, adopted = lab.series(
        "localhost",
        "volcano_queue",
        {"name": "theirs", "weight": 5},
        {"name": "theirs"},
        {"name": "theirs", "adopt": True},
    )
    assert outcomes([same, refused, adopted]) == ["ok", "failed", "changed"]
    assert codes(refused) == ["not_ours"]

    lab.kubectl("patch", "queue", "theirs", "--type=merge", '--patch={"spec": {"weight": 9}}')
    drifted = lab.module("localhost", "volcano_queue", name="theirs").result
    assert codes(drifted) == ["field_conflict"]
    assert lab.get("queue", "theirs")["spec"]["weight"] == 9


def test_a_runtime_can_be_edited_in_every_part(lab):
    runtime = {"name": "edited", "framework": "torch", "image": "example/one"}
    edited = {
        **runtime,
        "image": "example/two",
        "max_restarts": 7,
        "num_nodes": 3,
        "topology": {"mode": "soft"},
    }
    results = lab.series("localhost", "training_runtime", runtime, runtime, edited, edited)
    assert outcomes(results) == ["changed", "ok", "changed", "ok"], results[2]
    assert results[-1]["runtime"]["spec"]["template"]["spec"]["failurePolicy"]["maxRestarts"] == 7


def test_labels_are_removed_only_within_their_scope(lab):
    lab.kubectl("label", "node", "node3", "team=theirs")
    first, second, conflict, cleared = lab.series(
        "localhost",
        "node_labels",
        {"scope": "a", "nodes": {"node3": {"one": 1, "gone": "soon"}}},
        {"scope": "b", "nodes": {"node3": {"two": True}, "node03": {"two": True}}},
        {"scope": "a", "nodes": {"node3": {"one": 1, "team": "ours"}}},
        {"scope": "b", "nodes": {"node3": {}}, "_check": True},
    )
    for result in (first, second, cleared):
        assert result["changed_nodes"] == ["node3"]
    assert "no Node named node03. The nearest names are node3" in second["msg"]
    assert codes(conflict) == ["label_not_ours"]
    labels = lab.labels("node3")
    assert labels["one"] == "1"
    assert labels["two"] == "true"
    assert "gone" not in labels
    assert labels["team"] == "theirs"
    assert len(lab.get("nodes")["items"]) == 4
