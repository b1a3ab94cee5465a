import pytest
from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.ops.plugins.filter.cooling_comparison import cooling_comparison
from ansible_collections.gpufleet.ops.plugins.filter.power_cost import power_cost
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.waste import losses_of

H100S = {"num_gpus": 100, "gpu_tdp_watts": 700}


def test_air_to_the_cent():
    assert power_cost(H100S) == {
        "gpu_cost_base_monthly": 6048.00,
        "infrastructure_cost_monthly": 1814.40,
        "cooling_overhead_monthly": 3144.96,
        "liquid_cooling_amortized_monthly": 0,
        "liquid_maintenance_monthly": 0,
        "total_monthly": 11007.36,
        "total_annual": 132088.32,
        "pue_used": 1.4,
        "cooling_type": "air",
        "currency": "EUR",
    }


def test_liquid_to_the_cent_with_racks_rounded_up():
    as_text = {**H100S, "num_gpus": "96", "pue": "1.2", "cooling_type": "Liquid"}
    assert power_cost(as_text)["total_monthly"] == 26857.48
    assert power_cost({**H100S, "cooling_type": "liquid"})["liquid_maintenance_monthly"] == 13 * 650


def test_break_even_counts_the_capital_once():
    assert cooling_comparison(H100S)["break_even_months"] == "never"
    compared = cooling_comparison({**H100S, "liquid_maintenance_per_rack": 0, "pue": 1.7})
    assert compared["running_cost_saving_monthly"] == 3931.20
    assert compared["break_even_months"] == round(650000 / 3931.2, 1)


@pytest.mark.parametrize(
    "bad",
    [
        {"pue": 0.9},
        {"pue": "nan"},
        {"num_gpus": -1},
        {"num_gpus": 1.5},
        {"num_gpus": True},
        {"gpu_tdp_watts": None},
        {"cooling_type": "oil"},
        {"gpus_per_rack": 0},
        {"price": 1},
    ],
)
def test_bad_input_is_refused_by_name(bad):
    with pytest.raises(AnsibleFilterError, match=next(iter(bad))):
        power_cost({**H100S, **bad})


def test_what_a_run_lost_and_how_often_it_should_save():
    attempt = {
        "first_step": 0,
        "last_step": 1000,
        "first_progress": 10,
        "last_progress": 2010,
        "steps_wrapped": False,
    }
    attempts = [{**attempt, "cause": cause} for cause in ("killed", "stall", "stopped", None)]
    run = {"attempts": attempts, "gpus": 16, "elapsed": 72000, "goodput": 0.9}
    assert losses_of(run, checkpoint_seconds=5) == {
        "failures": 2,
        "lost_gpu_hours": 32,
        "seconds_between_failures": 36000,
        "checkpoint_every_seconds": 600,
        "checkpoint_every_steps": 300,
    }
