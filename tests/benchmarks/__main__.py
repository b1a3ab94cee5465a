"""`make bench`, or `make bench ONLY=labels`. Fails if a target is missed."""

import sys

from tests.benchmarks import (
    burn,
    capacity,
    controller,
    datasets,
    hangs,
    huge_file,
    labels,
    logs,
    nccl,
    own_code,
    run_health,
    scale,
    site,
    stragglers,
    training,
)

BENCHMARKS = {
    "labels": labels.measure,
    "crash_cause": logs.measure_crash_cause,
    "nccl_verdict": logs.measure_nccl_verdict,
    "nccl_logs": nccl.measure_logs,
    "nccl_noise": nccl.measure_noise,
    "burn": burn.measure,
    "stage_one": datasets.measure_one_node,
    "stage_six": datasets.measure_six_nodes,
    "stage_many": datasets.measure_many_files,
    "stage_huge": huge_file.measure,
    "stage_archive": huge_file.measure_archive,
    "stage_multipart": datasets.measure_multipart,
    "relaunch": training.measure_relaunch,
    "relaunch_late_import": training.measure_relaunch_with_late_import,
    "relaunch_frameworks": training.measure_relaunch_of_frameworks,
    "survival": training.measure_survival,
    "survival_plain": training.measure_survival_of_own_code,
    "safe_copy": own_code.measure_safe_copy,
    "power_off": own_code.measure_power_off,
    "observer": own_code.measure_observer,
    "hangs": hangs.measure_hangs,
    "judging": hangs.measure_judging,
    "slow_rank": stragglers.measure_slow_rank,
    "slow_judging": stragglers.measure_judging,
    "healthy_runs": stragglers.measure_healthy_runs,
    "run_health": run_health.measure,
    "checkpoint": training.measure_checkpoint,
    "capacity": capacity.measure,
    "controller": controller.measure,
    "scale": scale.measure,
    "site": site.measure,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        raise SystemExit(
            f"bench: there is no {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}"
        )
    missed = 0
    for name in names or BENCHMARKS:
        for ratio in BENCHMARKS[name]():
            print(ratio, flush=True)
            missed += not ratio.met
    return int(missed > 0)


sys.exit(main(sys.argv[1:]))
