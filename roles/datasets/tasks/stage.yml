---
# In two steps, as Ansible burns a core for as long as more hosts wait in a task than it has forks.
- name: Stage each dataset
  gpufleet.ops._stage_datasets:
  run_once: true

# A set_fact would cost each host another worker, and miss the hosts that fail.
- name: Define datasets_results
  ansible.builtin.include_vars: results.yml
  run_once: true

- name: Report each host's datasets
  gpufleet.ops._staged_datasets:
  register: datasets_staged
