---
- name: Stage {{ datasets_entry.dest | default('a dataset') }}
  gpufleet.ops.dataset_stage:
    dest: "{{ datasets_entry.dest | default(omit) }}"
  module_defaults:
    gpufleet.ops.dataset_stage: "{{ datasets_entry }}"
  register: datasets_staged

- name: Note it for the summary
  ansible.builtin.set_fact:
    datasets_results: >-
      {{ datasets_results | default([]) | gpufleet.ops.dataset_results(datasets_staged) }}
