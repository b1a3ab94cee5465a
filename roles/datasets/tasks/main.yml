---
# The loop is over positions, as Ansible prints a loop's item and an entry may hold keys.
- name: Stage the datasets
  gpufleet.ops.dataset_stage:
    dest: "{{ datasets_list[datasets_position].dest | default(omit) }}"
  module_defaults:
    gpufleet.ops.dataset_stage: "{{ datasets_list[datasets_position] }}"
  loop: "{{ range(datasets_list | length) | list }}"
  loop_control:
    loop_var: datasets_position
    label: "{{ datasets_list[datasets_position].dest | default('no dest') }}"
  register: datasets_result
