---
- name: Stage {{ datasets_entry.dest | default('a dataset') }}
  gpufleet.ops.dataset_stage:
    dest: "{{ datasets_entry.dest | default(omit) }}"
  module_defaults:
    gpufleet.ops.dataset_stage: "{{ datasets_entry }}"
  # The module asks this of every host in the play, to learn which take part.
  when: datasets_fingerprint in datasets_by_fingerprint
  register: datasets_staged

- name: Note it for the summary
  ansible.builtin.set_fact:
    datasets_results: >-
      {{ datasets_results | default([]) | gpufleet.ops.dataset_results(datasets_staged) }}
