---
# It asks the orchestrator alone, so it answers also when the GPU nodes do not.
- name: Status
  hosts: "{{ ansible_limit | default('localhost') }}"
  gather_facts: false
  tags: status
  tasks:
    - name: Read the runs' journals
      gpufleet.ops.supervised_run_info:
      run_once: true
      register: status_of_runs

    - name: Runs
      ansible.builtin.debug:
        msg: "{{ status_of_runs.lines }}"
      run_once: true
