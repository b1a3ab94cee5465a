---
- name: Check that all the hosts declare the same
  ansible.builtin.assert:
    that: ansible_play_batch | map('extract', hostvars) | map(attribute=item, default=[]) | unique | length == 1
    fail_msg: "{{ item }} differs between hosts, and only one host's would count. Fix: Declare it once, in group_vars/all."
    quiet: true
  loop: [gpufleet_queues, gpufleet_runtimes]
  run_once: true

- name: Work on the cluster
  when: scheduling_kubernetes | bool
  delegate_to: localhost
  run_once: true
  vars:
    ansible_become: false
    scheduling_cluster:
      kubeconfig: "{{ scheduling_kubeconfig }}"
      context: "{{ scheduling_context }}"
      adopt: "{{ scheduling_adopt }}"
  block:
    - name: Apply the queues
      gpufleet.ops.volcano_queue:
        name: "{{ item.name | default(omit) }}"
      module_defaults:
        gpufleet.ops.volcano_queue: "{{ scheduling_cluster | combine(item) }}"
      loop: "{{ scheduling_queues }}"
      loop_control:
        label: "{{ item.name | default('no name') }}"
        break_when: scheduling_queues_result is failed
      register: scheduling_queues_result

    - name: Apply the runtimes
      gpufleet.ops.training_runtime:
        name: "{{ item.name | default(omit) }}"
      module_defaults:
        gpufleet.ops.training_runtime: "{{ scheduling_cluster | combine(scheduling_pod, item) }}"
      loop: "{{ scheduling_runtimes }}"
      loop_control:
        label: "{{ item.name | default('no name') }}"
        break_when: scheduling_runtimes_result is failed
      register: scheduling_runtimes_result
