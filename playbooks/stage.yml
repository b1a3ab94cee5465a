---
- name: Stage the datasets
  hosts: "{{ groups | gpufleet.ops.fleet_pattern }}"
  gather_facts: false
  tags: stage
  pre_tasks:
    - name: Check the inventory
      ansible.builtin.import_tasks: tasks/check_inventory.yml
  tasks:
    - name: Stage the datasets
      ansible.builtin.import_role:
        name: gpufleet.ops.datasets
        tasks_from: stage  # main.yml would cost each host two more processes
