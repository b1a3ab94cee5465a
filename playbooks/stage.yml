---
- name: Stage the datasets
  hosts: ~^gpu_(nodes|spares)$
  gather_facts: false
  roles:
    - gpufleet.ops.datasets
