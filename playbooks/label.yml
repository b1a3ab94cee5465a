---
- name: Label the nodes
  hosts: ~^gpu_(nodes|spares)$
  gather_facts: false
  roles:
    - gpufleet.ops.gpu_node
