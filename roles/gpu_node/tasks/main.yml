---
# A run_once task that fails stops every host. So these fail only for a fault of the whole cluster,
# and the last task stops each host for its own.
- name: Check
  ansible.builtin.import_tasks: check.yml

- name: Partition
  ansible.builtin.include_tasks: mig.yml
  when: gpu_mig_config | default('', true) | length > 0 and gpu_node_kubernetes | bool

- name: Work on the fleet
  run_once: true
  vars:
    ansible_become: false
    gpu_node_fleet: >-
      {{ ansible_play_hosts_all | reject('in', ansible_play_hosts | difference(ansible_play_batch))
         | gpufleet.ops.fleet_health(hostvars) }}
  module_defaults:
    gpufleet.ops.node_labels: "{{ gpu_node_cluster }}"
  block:
    - name: Report the fleet's health
      ansible.builtin.debug:
        msg: "{{ gpu_node_fleet.lines }}"

    - name: Label the Nodes
      gpufleet.ops.node_labels:
        nodes: "{{ ansible_play_batch | gpufleet.ops.fleet_labels(hostvars) }}"
        scope: gpu
      when: gpu_node_kubernetes | bool
      delegate_to: localhost
      register: gpu_node_labelled
      failed_when: gpu_node_labelled.changed_nodes is not defined

    # A scope of its own, so that a host whose hardware cannot be read changes this label and keeps the others.
    - name: Label their health
      gpufleet.ops.node_labels:
        nodes: "{{ gpu_node_fleet.labels }}"
        scope: gpu-health
      when: gpu_node_kubernetes | bool
      delegate_to: localhost
      register: gpu_node_marked
      failed_when: gpu_node_marked.changed_nodes is not defined

- name: Stop the hosts that are not fit
  ansible.builtin.fail:
    msg: "{% for finding in gpu_node_errors %}{{ finding.message }} Fix: {{ finding.fix }}\n{% endfor %}"
  when: gpu_node_errors | length > 0
  vars:
    gpu_node_of_host: "{{ gpu_node_checked.findings if gpu_node_stop_unhealthy | bool or not gpu_node_checked.hardware.gpus else [] }}"
    gpu_node_of_cluster: >-
      {{ (gpu_node_partitioned.findings | default([]) + gpu_node_labelled.findings | default([]) + gpu_node_marked.findings | default([]))
         | selectattr('host', '==', gpu_node_name) }}
    gpu_node_errors: "{{ (gpu_node_of_host + gpu_node_of_cluster) | selectattr('severity', '==', 'error') | unique }}"
