---
- name: Apply the queues and runtimes
  hosts: "{{ groups | gpufleet.ops.fleet_pattern }}"
  gather_facts: false
  tags: schedule
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  roles:
    - gpufleet.ops.scheduling
