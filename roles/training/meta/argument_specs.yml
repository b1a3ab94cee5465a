---
argument_specs:
  main:
    short_description: Launch the declared runs under a supervisor
    options:
      training_runs:
        description:
          - The runs, each as the options of M(gpufleet.ops.supervised_run).
          - By default C(gpufleet_runs).
        type: list
        elements: dict
      training_restart:
        description:
          - The name of a run to restart, although it has ended or changed.
          - By default C(gpufleet_restart).
        type: str
