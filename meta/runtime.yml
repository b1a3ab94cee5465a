---
requires_ansible: ">=2.19.0"
action_groups:
  kubernetes:
    - mig_config
    - nccl_check
    - node_labels
    - supervised_run
    - training_runtime
    - volcano_queue
plugin_routing:
  modules:
    mig_config:
      action_plugin: gpufleet.ops._cluster
    node_labels:
      action_plugin: gpufleet.ops._cluster
    training_runtime:
      action_plugin: gpufleet.ops._cluster
    volcano_queue:
      action_plugin: gpufleet.ops._cluster
