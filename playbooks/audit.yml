---
- name: Audit
  hosts: ~^gpu_(nodes|spares)$
  gather_facts: false
  roles:
    - gpufleet.ops.audit
