---
argument_specs:
  main:
    short_description: Check the fleet's health, and load its idle hosts
    description:
      - Runs M(gpufleet.ops.fleet_sweep) with the options in C(gpufleet_sweep), writes the audit's
        report, and prints a summary.
      - It fails if it found a fault.
    options:
      sweep_report:
        description: Whether to write the audit's report and metrics afterwards.
        type: bool
        default: true
