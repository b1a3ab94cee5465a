---
- name: Apply the queues and runtimes
  hosts: ~^gpu_(nodes|spares)$
  gather_facts: false
  roles:
    - gpufleet.ops.scheduling
