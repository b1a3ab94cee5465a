---
- name: Check the inventory
  when: gpufleet_inventory_checked is not defined
  run_once: true
  tags: always
  block:
    - name: Check the inventory
      gpufleet.ops.inventory_check:

    - name: Remember that it was checked
      ansible.builtin.set_fact:
        gpufleet_inventory_checked: true
