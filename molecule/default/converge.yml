---
- name: Use every role in one play, as a user's own playbook would
  hosts: gpu_nodes
  gather_facts: false
  roles:
    - gpufleet.ops.gpu_node
    - gpufleet.ops.datasets
    - gpufleet.ops.scheduling
    - gpufleet.ops.nccl_validate
    - gpufleet.ops.training
