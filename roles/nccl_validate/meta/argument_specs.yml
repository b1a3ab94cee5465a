---
argument_specs:
  main:
    short_description: Prove the path between the nodes, and fail those that cannot train
    description: Runs the NCCL check across the play's hosts, and stops those that fail it.
    options:
      nccl_validate_enabled:
        description:
          - Whether to run the check. Its options are in C(gpufleet_nccl).
        type: bool
        default: true
      nccl_validate_burn:
        description:
          - Whether to run M(gpufleet.ops.gpu_burn_check) before all else, which loads the idle GPUs.
          - Its options are in C(gpufleet_burn).
        type: bool
        default: false
      nccl_validate_rdma:
        description:
          - Whether to run M(gpufleet.ops.rdma_check) first, which needs perftest on the hosts.
          - Its options are in C(gpufleet_rdma).
        type: bool
        default: false
