---
# The tasks of site.yml that run once for the whole fleet.
- name: Work on the fleet
  hosts: "{{ groups | gpufleet.ops.fleet_pattern }}"
  gather_facts: false
  run_once: true
  tasks:
    - name: Check the inventory
      gpufleet.ops.inventory_check:

    - name: Compare each host with its pool
      ansible.builtin.set_fact:
        gpu_node_fleet: "{{ ansible_play_batch | gpufleet.ops.fleet_health(hostvars) }}"

    - name: Add to the nodes' history
      gpufleet.ops._record_health:
        health_from: gpu_node_checked

    - name: Label the Nodes
      gpufleet.ops.node_labels:
        nodes: "{{ ansible_play_batch | gpufleet.ops.fleet_labels(hostvars) }}"
        scope: gpu
      delegate_to: localhost
      register: gpu_node_labelled

    - name: Apply the racks, queues and runtimes
      ansible.builtin.import_role:
        name: gpufleet.ops.scheduling

    - name: Write the report
      gpufleet.ops.fleet_report:
        health_from: [gpu_node_checked]
        datasets_from: datasets_results
      register: audit_report

    - name: Summary
      ansible.builtin.debug:
        msg: >-
          {{ ansible_play_hosts_all | gpufleet.ops.fleet_summary(
               hostvars, ansible_play_hosts, audited=audit_report.health) }}
