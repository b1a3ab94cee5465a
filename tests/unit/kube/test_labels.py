from ansible_collections.gpufleet.ops.plugins.module_utils._kube.labels import label_nodes


def node_list(**teams):
    items = []
    for name, team in teams.items():
        labels = {}
        if team:
            labels["team"] = team
        items.append({"metadata": {"name": name, "uid": name, "labels": labels}})
    return {"items": items, "metadata": {}}


def test_one_nodes_fault_does_not_stop_the_others(api, server):
    server.answers += [(200, node_list(a=None, b="theirs", c="x")), (200, {})]
    wanted = {name: {"team": "x"} for name in ("a", "b", "c", "a.example.com")}
    result = label_nodes(api, wanted, "test", adopt=False, check_mode=False)
    assert result["changed_nodes"] == ["a"]
    missing, not_ours = result["findings"]
    assert missing.message.endswith("The nearest names are a.")
    assert (not_ours.code, not_ours.host) == ("label_not_ours", "b")


def test_a_refused_patch_is_no_change(api, server):
    server.answers += [(200, node_list(a=None)), (403, {"message": "no"})]
    result = label_nodes(api, {"a": {"team": "x"}}, "test", adopt=False, check_mode=False)
    assert not result["changed"]
    assert [(each.code, each.host) for each in result["findings"]] == [("api_forbidden", "a")]


def test_check_mode_only_reads(api, server):
    server.answers += [(200, node_list(a=None))]
    result = label_nodes(api, {"a": {"team": "x"}}, "test", adopt=False, check_mode=True)
    assert [diff["after"] for diff in result["diff"]] == [{"team": "x"}]
    assert len(server.requests) == 1


def test_in_the_wrong_cluster_every_node_is_missed_but_not_each_searched_for(api, server):
    server.answers += [(200, node_list(**{f"other{number}": None for number in range(40)}))]
    wanted = {f"other{number}.example.com": {} for number in range(40)}
    findings = label_nodes(api, wanted, "test", adopt=False, check_mode=False)["findings"]
    assert [finding.host for finding in findings] == list(wanted)
    assert sum("nearest" in finding.message for finding in findings) == 16
