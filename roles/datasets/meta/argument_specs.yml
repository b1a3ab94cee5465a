---
argument_specs:
  main:
    short_description: Stage datasets on each node
    description:
      - Stages each host's datasets, and shares the transfer among hosts that declare the same.
    options:
      datasets_list:
        description:
          - The datasets, each as the options of M(gpufleet.ops.dataset_stage).
          - By default C(gpufleet_datasets).
        type: list
        elements: dict
