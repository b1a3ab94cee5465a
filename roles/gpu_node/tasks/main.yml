---
# A run_once task that fails stops every host. So these fail only for a fault of the whole cluster,
# and the last task stops each host for its own.
#
# Even a skipped task costs a process for each host. So one that no host needs is skipped only once,
# by a run_once that is the same for all hosts.
- name: Check
  ansible.builtin.import_tasks: check.yml

# If a `when` on the role leaves out the first host, a run_once task would be skipped for all.
- name: Partition
  ansible.builtin.include_tasks: mig.yml
  run_once: >-
    {{ hostvars[ansible_play_batch[0]].gpu_node_checked.health is defined }}

- name: Read the new slices
  ansible.builtin.include_tasks: check.yml
  when: gpu_node_name in gpu_node_touched | default({})
  run_once: "{{ gpu_node_touched | default({}) | length == 0 }}"

- name: Work on the fleet
  run_once: true
  vars:
    ansible_become: false
    # This batch is reported on, and so are the hosts that have failed or were unreachable.
    gpu_node_other_batches: "{{ ansible_play_hosts | difference(ansible_play_batch) }}"
    gpu_node_reported: "{{ ansible_play_hosts_all | reject('in', gpu_node_other_batches) }}"
  module_defaults:
    gpufleet.ops.node_labels: "{{ gpu_node_cluster }}"
  block:
    - name: Compare each host with its pool
      ansible.builtin.set_fact:
        gpu_node_fleet: >-
          {{ gpu_node_reported | gpufleet.ops.fleet_health(hostvars, 'gpu_node_checked') }}

    - name: Add to the nodes' history
      gpufleet.ops._record_health:
        health_from: gpu_node_checked
        kubernetes: "{{ gpu_node_kubernetes }}"
        kubeconfig: "{{ gpu_node_kubeconfig }}"
        context: "{{ gpu_node_context }}"
      register: gpu_node_recorded

    - name: Report the fleet's health
      ansible.builtin.debug:
        msg: "{{ gpu_node_fleet.lines + gpu_node_recorded.lines }}"

    - name: Label the Nodes
      gpufleet.ops.node_labels:
        nodes: "{{ ansible_play_batch | gpufleet.ops.fleet_labels(hostvars) }}"
        scope: gpu
      when: gpu_node_kubernetes | bool
      delegate_to: localhost
      register: gpu_node_labelled
      failed_when: gpu_node_labelled.changed_nodes is not defined

    # A scope of its own, so that a host whose hardware cannot be read changes this label and
    # keeps the others.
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
    msg: "{{ gpu_node_errors }}"
  when:
    # Where nothing is wrong, this spares each host a tenth of a second for loading our filters.
    - gpu_node_checked.health == 'unhealthy' or gpu_node_revision | length > 0
      or gpu_node_has_cluster_findings
    - gpu_node_errors | length > 0
  run_once: >-
    {{ gpu_node_recorded.lines is defined
       and gpu_node_fleet.hosts.unhealthy | default(none) == []
       and not gpu_node_has_cluster_findings }}
  vars:
    gpu_node_revision: "{{ gpu_node_fleet.revised[inventory_hostname] | default({}) }}"
    gpu_node_results:
      - "{{ gpu_node_partitioned | default({}) }}"
      - "{{ gpu_node_labelled | default({}) }}"
      - "{{ gpu_node_marked | default({}) }}"
    gpu_node_has_cluster_findings: "{{ gpu_node_results | map(attribute='findings', default=[]) is any }}"
    gpu_node_errors: >-
      {{ gpu_node_checked
         | combine(gpu_node_revision)
         | gpufleet.ops.why_unfit(gpu_node_name, gpu_node_results, gpu_node_stop_unhealthy | bool) }}
