---
- name: Repair
  hosts: "{{ groups | gpufleet.ops.fleet_pattern }}"
  gather_facts: false
  tags: repair
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  roles:
    - gpufleet.ops.repair
