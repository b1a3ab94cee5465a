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
        rolespec_validate: false  # it costs a process for each host, and the role checks its list
