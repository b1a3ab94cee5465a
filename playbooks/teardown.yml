---
- name: Tear down
  # Without GPU nodes it is the controller that says so, or the play would pass for having done nothing.
  hosts: "{{ groups.gpu_nodes | default([]) | ternary('~^gpu_(nodes|spares)$', 'localhost') }}"
  gather_facts: false
  tags: teardown
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  roles:
    - gpufleet.ops.teardown
