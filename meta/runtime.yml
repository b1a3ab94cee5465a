---
requires_ansible: ">=2.19.0"
action_groups:
  kubernetes:
    - _record_health
    - _stage_datasets
    - cluster_inventory
    - dataset_stage
    - fleet_report
    - fleet_sweep
    - gpu_burn_check
    - gpu_capacity_info
    - job_status_info
    - mig_config
    - namespaces
    - nccl_check
    - node_labels
    - node_maintenance
    - node_repair
    - rdma_check
    - supervised_run
    - teardown
    - tf_job
    - train_job
    - training_runtime
    - volcano_queue
    - volcano_scheduler
    - volcano_topology
plugin_routing:
  modules:
    _burn_probe:
      action_plugin: gpufleet.ops._served
    _dataset_node:
      action_plugin: gpufleet.ops._served
    _history_store:
      action_plugin: gpufleet.ops._served
    _link_counters:
      action_plugin: gpufleet.ops._served
    _nccl_probe:
      action_plugin: gpufleet.ops._served
    _rdma_probe:
      action_plugin: gpufleet.ops._served
    _repair_node:
      action_plugin: gpufleet.ops._served
    _repair_progress:
      action_plugin: gpufleet.ops._served
    _run_control:
      action_plugin: gpufleet.ops._served
    _teardown_host:
      action_plugin: gpufleet.ops._served
    gpu_capacity_info:
      action_plugin: gpufleet.ops._cluster
    job_status_info:
      action_plugin: gpufleet.ops._cluster
    mig_config:
      action_plugin: gpufleet.ops._cluster
    namespaces:
      action_plugin: gpufleet.ops._cluster
    node_labels:
      action_plugin: gpufleet.ops._cluster
    training_runtime:
      action_plugin: gpufleet.ops._cluster
    volcano_queue:
      action_plugin: gpufleet.ops._cluster
    volcano_scheduler:
      action_plugin: gpufleet.ops._cluster
    volcano_topology:
      action_plugin: gpufleet.ops._cluster
