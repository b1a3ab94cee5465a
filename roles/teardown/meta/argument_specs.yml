---
argument_specs:
  main:
    short_description: Remove what the collection made
    description: Stops the runs, and removes the collection's files, objects and labels.
    options:
      teardown_datasets:
        description: Also remove the declared datasets.
        type: bool
        default: false
      teardown_checkpoints:
        description:
          - Also remove the declared runs' checkpoints, and the claims that were made for TFJobs.
        type: bool
        default: false
