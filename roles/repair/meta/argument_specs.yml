---
argument_specs:
  main:
    short_description: Take nodes out, prove them, and put back those that pass
    description: Runs M(gpufleet.ops.node_repair), whose options these are, and sums up.
    options:
      repair_select:
        description:
          - Whether to repair all the play's hosts, or only the faulty ones.
          - By default V(all) with C(--limit), and V(faulty) without.
        type: str
        choices: [all, faulty]
      repair_reboot:
        description: Reboot each host once it is idle and its evidence is kept. It needs root.
        type: bool
        default: false
      repair_at_once:
        description: How many hosts are repaired at a time.
        type: int
        default: 2
      repair_max_out_percent:
        description: The share of a pool that may be closed. One host always may.
        type: float
        default: 25
      repair_return_repeat_offenders:
        description: Also put back a repeat offender that passes.
        type: bool
        default: false
      repair_take_over:
        description: Carry on the repairs of another controller, which is gone.
        type: bool
        default: false
      repair_force:
        description:
          Take a host out even if that stops a run, and reboot one that cannot tell
          whether it is idle.
        type: bool
        default: false
      repair_wait_for_save:
        description: Let each run on a host reach its next save before it moves.
        type: bool
        default: false
      repair_out_timeout:
        description: Seconds for a host to get idle.
        type: int
        default: 1800
      repair_reboot_timeout:
        description: Seconds for a host to answer after its reboot.
        type: int
        default: 1800
      repair_ready_timeout:
        description: Seconds for a host's driver and device plugin to be ready.
        type: int
        default: 900
