import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._history import store
from tests.support.histories import DAY, Machine, new_card


@pytest.mark.parametrize("serial", [True, False], ids=["data centre", "consumer"])
@pytest.mark.parametrize("cards", [1, 2, 8])
@pytest.mark.parametrize("is_cloned", [True, False])
def test_a_swapped_machine_starts_clean_and_the_old_one_returns_with_its_record(
    site, serial, cards, is_cloned
):
    def machine(number):
        return Machine("cloned" if is_cloned else f"own{number}", cards, serial=serial)

    site.machines = {"a": machine(0), "b": machine(1)}
    site.look()
    for _ in range(3):
        site.now += DAY
        site.crash("a")
    site.check("nccl", "pass", "a")
    old = site.machines["a"]
    before = site.history("a")["events"]

    site.machines["a"] = machine(2)
    site.look()
    assert site.codes("a") == ["machine_swapped"]
    assert site.history("a")["last_checks"] == {}

    site.machines["c"] = old
    site.look()
    site.look()
    *brought, returned = site.history("c")["events"]
    assert brought == before
    assert "as a," in returned["message"]
    assert store.repeat_offenders(["a a", "b b", "c c"]) == {"c c"}


def test_two_machines_that_trade_names_keep_their_records(site):
    site.flap("n0")
    site.machines["n0"], site.machines["n1"] = site.machines["n1"], site.machines["n0"]
    site.look()
    assert (site.incidents("n0"), site.incidents("n1")) == (0, 1)


def test_one_machine_in_two_inventories_has_one_history_and_does_not_flap(site):
    site.crash("alias")  # before anyone has looked at it under that name
    site.machines["alias"] = site.machines["n0"]
    for host in ("alias", "n0", "alias", "n0"):
        site.look(host)
    assert site.codes("n0") == site.codes("alias") == ["attempt_ended", "machine_returned"]


@pytest.mark.parametrize("cards", [1, 2, 8])
def test_a_swapped_card_takes_its_incidents_to_its_next_host(site, cards):
    site.machines["a"] = sick = Machine("own", cards)
    site.look()
    site.crash("a")
    for _ in range(2):
        site.now += 2 * DAY
        sick.cards[0]["ecc_uncorrectable"] = 0
        site.look()
        site.crash("a")
        sick.cards[0]["ecc_uncorrectable"] = 1
        site.look()
    assert site.history("a")["repeat_offender"]

    bad = sick.put(0, new_card(0))
    site.look()
    assert "ecc_uncorrectable" not in site.codes("a")
    assert bad["serial"] in site.history("a")["events"][-1]["message"]
    assert site.codes("a")[-1] == "gpu_swapped"
    assert site.incidents("a") == 1

    site.machines["n1"].put(5, bad)
    site.look()
    assert site.codes("n1") == [
        "ecc_uncorrectable",
        "health_cleared",
        "ecc_uncorrectable",
        "gpu_swapped",
    ]
    assert site.incidents("n1") == 2


def test_a_card_that_fell_off_the_bus_is_no_swap_and_takes_its_xid_when_it_is_replaced(site):
    machine = site.machines["n0"]
    machine.cards.pop()
    machine.log_xid(7, 79)
    site.look(expected_gpus=8)
    assert site.codes("n0") == ["gpus_missing", "xid"]
    assert len(site.history("n0")["machine"]["gpus"]) == 8

    machine.cards.append(new_card(7))
    machine.xids = []
    site.look(expected_gpus=8)
    assert site.codes("n0") == ["gpus_missing", "gpu_swapped", "health_cleared"]
    assert site.incidents("n0") == 0


def test_a_broken_driver_a_reinstall_and_reseated_cards_are_no_swap(site):
    machine = site.machines["n0"]
    cards, machine.cards = machine.cards, None
    machine.machine_id = "reinstalled"
    site.look()
    machine.cards = cards
    machine.put(0, machine.put(1, cards[0]))
    machine.cards[2]["serial"] = None
    site.look()
    assert site.codes("n0") == ["driver_broken", "health_cleared"]


def test_a_machine_does_not_inherit_from_the_one_that_gave_it_a_card(site):
    site.flap("n0")
    site.machines["new"] = Machine("other")
    site.machines["new"].put(0, site.machines.pop("n0").cards[0])
    site.look()
    assert site.codes("new") == ["gpu_added"]
    assert site.codes("n0")[-1] == "gpu_removed"


def test_hosts_whose_cards_all_show_one_uuid_share_no_history(site):
    site.machines = {"a": Machine("cloned", 1), "b": Machine("cloned", 1)}
    site.machines["b"].cards = site.machines["a"].cards
    site.look()
    site.crash("a")
    site.look()
    assert (site.codes("a"), site.codes("b")) == (["attempt_ended"], [])
