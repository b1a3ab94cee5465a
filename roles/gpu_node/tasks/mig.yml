---
- name: Change the MIG layouts
  gpufleet.ops.mig_config:
    nodes: "{{ gpu_node_layouts.nodes }}"
    busy: "{{ gpu_node_layouts.busy }}"
  module_defaults:
    gpufleet.ops.mig_config: "{{ gpu_node_cluster | combine(gpu_node_mig) }}"
  delegate_to: localhost
  run_once: true
  vars:
    ansible_become: false
    gpu_node_layouts: "{{ ansible_play_batch | gpufleet.ops.fleet_mig(hostvars) }}"
  register: gpu_node_partitioned
  failed_when: gpu_node_partitioned.nodes is not defined

- name: Read the new slices
  ansible.builtin.include_tasks: check.yml
  when: gpu_node_partitioned.nodes[gpu_node_name].state | default('') in ['changed', 'failed']
