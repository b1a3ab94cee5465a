---
requires_ansible: ">=2.19.0"
action_groups:
  kubernetes:
    - mig_config
    - nccl_check
    - node_labels
    - training_runtime
    - volcano_queue
