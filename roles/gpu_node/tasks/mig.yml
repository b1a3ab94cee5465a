---
- name: Partition the GPUs
  run_once: true
  vars:
    ansible_become: false
  block:
    - name: Gather the MIG layouts
      gpufleet.ops._mig_options:
      register: gpu_node_layouts

    - name: Change the MIG layouts
      gpufleet.ops.mig_config:
        nodes: "{{ gpu_node_layouts.options.nodes }}"
      module_defaults:
        gpufleet.ops.mig_config: "{{ gpu_node_layouts.options }}"
      when: gpu_node_layouts.options is defined
      delegate_to: localhost
      register: gpu_node_partitioned
      failed_when: gpu_node_partitioned.nodes is not defined

    - name: Note which Nodes were touched
      ansible.builtin.set_fact:
        gpu_node_touched: >-
          {{ gpu_node_partitioned.nodes | default({}) | dict2items
             | selectattr('value.state', 'in', ['changed', 'failed']) | items2dict }}
