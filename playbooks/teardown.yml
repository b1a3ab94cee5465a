---
- name: Tear down
  hosts: ~^gpu_(nodes|spares)$
  gather_facts: false
  tags: teardown
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  roles:
    - gpufleet.ops.teardown
