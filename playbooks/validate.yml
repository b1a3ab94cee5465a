---
- name: Prove the network
  hosts: ~^gpu_(nodes|spares)$
  gather_facts: false
  roles:
    - gpufleet.ops.nccl_validate
