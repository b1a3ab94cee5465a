---
argument_specs:
  main:
    short_description: Launch the declared runs and jobs
    description:
      - Launches supervised runs, submits TrainJobs and TFJobs, and waits for those that ask for it.
    options:
      training_runs:
        description:
          - The runs, each as the options of M(gpufleet.ops.supervised_run).
          - By default C(gpufleet_runs).
        type: list
        elements: dict
      training_restart:
        description:
          - The name of a run or job to restart. A run is restarted even if it is running unchanged.
          - By default C(gpufleet_restart).
        type: str
      training_train_jobs:
        description:
          - The TrainJobs, each as the options of M(gpufleet.ops.train_job).
          - By default C(gpufleet_train_jobs).
        type: list
        elements: dict
      training_tf_jobs:
        description:
          - The TFJobs, each as the options of M(gpufleet.ops.tf_job).
          - By default C(gpufleet_tf_jobs).
        type: list
        elements: dict
      training_pod:
        description:
          - Pod options that all the TFJobs share.
          - By default C(gpufleet_pod).
        type: dict
      training_cluster:
        description:
          - Options that all the jobs share.
          - By default from C(gpufleet_kubeconfig), C(gpufleet_context), C(gpufleet_adopt) and
            C(gpufleet_volcano_location).
        type: dict
