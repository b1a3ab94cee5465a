from tests.support.lab import codes


def test_the_short_name_works_ad_hoc_with_fewer_forks_than_hosts(lab):
    ran = lab.ansible("ansible", "node1,node3,node4", "-m", "nccl_check", "--forks=1", "-a", "min_busbw_gbs=900")
    results = ran.task()
    assert {host: codes(result) for host, result in results.items()} == {
        "node1": ["nccl_slow"],
        "node3": ["nccl_slow"],
        "node4": ["nccl_skipped_mig"],
    }
    assert 0 < results["node1"]["busbw_gbs"] < 900
    assert ran.outcomes()["node4"] == "skipped"


def test_an_image_that_cannot_be_pulled_is_named(lab):
    ran = lab.module("node1,node2", "nccl_check", image="localhost/absent:1")
    assert [codes(result) for result in ran.task().values()] == [["image_pull_failed"]] * 2
    assert lab.get("jobs,pods")["items"] == []


def test_a_misspelt_option_is_refused(lab):
    result = lab.module("node1", "nccl_check", timeuot=3).result
    assert "there is no option timeuot" in result["msg"]
