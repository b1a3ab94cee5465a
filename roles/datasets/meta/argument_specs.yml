---
argument_specs:
  main:
    short_description: Stage datasets on each node
    options:
      datasets_list:
        description:
          - The datasets, each as the options of M(gpufleet.ops.dataset_stage).
          - By default C(gpufleet_datasets).
        type: list
        elements: dict
