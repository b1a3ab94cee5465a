from ansible_collections.gpufleet.ops.plugins.module_utils._kube.patch import merged


def test_none_removes_a_key_at_any_depth():
    base = {"a": 1, "b": {"c": 2, "d": 3}}
    assert merged(base, {"a": None, "b": {"c": None}}) == {"b": {"d": 3}}
    assert base == {"a": 1, "b": {"c": 2, "d": 3}}


def test_named_items_are_merged_by_name():
    base = {"env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]}
    patch = {"env": [{"name": "C"}, {"name": "A", "value": "9"}]}
    assert merged(base, patch)["env"] == [
        {"name": "A", "value": "9"},
        {"name": "B", "value": "2"},
        {"name": "C"},
    ]


def test_any_other_list_replaces():
    base = {"items": [{"name": "A"}]}
    for items in ([], ["text"], [{"name": "B"}, {"name": "B"}]):
        assert merged(base, {"items": items}) == {"items": items}
