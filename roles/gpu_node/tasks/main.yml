---
- name: Read the hardware
  gpufleet.ops.gpu_facts:
    nvidia_smi: "{{ gpu_node_nvidia_smi }}"

- name: Label the Nodes
  gpufleet.ops.node_labels:
    nodes: "{{ ansible_play_batch | gpufleet.ops.fleet_labels(hostvars) }}"
    scope: gpu
    adopt: "{{ gpu_node_adopt }}"
    kubeconfig: "{{ gpu_node_kubeconfig }}"
    context: "{{ gpu_node_context }}"
  when: gpu_node_kubernetes | bool
  delegate_to: localhost
  run_once: true
  vars:
    ansible_become: false
  register: gpu_node_labelled
  # A failure here would stop every host, so only a fault of the whole cluster is one.
  failed_when: gpu_node_labelled.changed_nodes is not defined

- name: Stop the hosts whose Node could not be labelled
  ansible.builtin.fail:
    msg: "{% for finding in gpu_node_findings %}{{ finding.message }} Fix: {{ finding.fix }} {% endfor %}"
  when: gpu_node_findings | length > 0
  vars:
    gpu_node_findings: >-
      {{ gpu_node_labelled.findings | default([]) | selectattr('host', '==', k8s_node_name | default(inventory_hostname)) }}
