---
- name: Check that all the hosts declare the same
  ansible.builtin.assert:
    that: ansible_play_batch | map('extract', hostvars) | map(attribute=item, default=[]) | unique | length == 1
    fail_msg: "{{ item }} differs between hosts, and only one host's would count. Fix: Declare it once, in group_vars/all."
    quiet: true
  loop: [gpufleet_runs, gpufleet_train_jobs, gpufleet_tf_jobs]
  run_once: true

- name: Check that there is something to restart
  ansible.builtin.assert:
    that: training_restart in (training_runs + training_train_jobs + training_tf_jobs) | map(attribute='name', default='')
    fail_msg: "No run or job is named {{ training_restart }}, so nothing was restarted. Fix: Give gpufleet_restart a declared name."
    quiet: true
  when: training_restart is truthy
  run_once: true

# The loops are over positions, as Ansible prints a loop's item and a run's env may hold keys.
- name: Work on the runs and jobs
  run_once: true
  vars:
    training_run: "{{ training_runs[training_position] }}"
  block:
    - name: Launch the runs
      gpufleet.ops.supervised_run:
        name: "{{ training_run.name | default(omit) }}"
        restart: "{{ training_run.name | default('') == training_restart }}"
        # What stands in the inventory must not restart a healthy run with every playbook.
        restart_if_changed: "{{ training_run.restart | default(training_run.restart_if_changed) | default(false) }}"
        wait: false
        # The next task does the waiting.
        ignore_preflight: >-
          {{ training_run.ignore_preflight | default(gpufleet_training.ignore_preflight) | default([])
             + (['controller_short_lived'] if training_run.wait | default(false) | bool else []) }}
      module_defaults:
        gpufleet.ops.supervised_run: "{{ training_run }}"
      loop: "{{ range(training_runs | length) | list }}"
      loop_control:
        loop_var: training_position
        label: "{{ training_run.name | default('no name') }}"
      register: training_started

    - name: Submit the jobs
      ansible.builtin.import_tasks: jobs.yml
      vars:
        training_waits: false

    - name: Wait for the runs that ask for it
      gpufleet.ops.supervised_run:
        name: "{{ training_run.name }}"
        restart: false
        restart_if_changed: false
      when:
        - training_run.wait | default(false) | bool
        - training_started.results[training_position].status == "running"
      module_defaults:
        gpufleet.ops.supervised_run: "{{ training_run }}"
      loop: "{{ range(training_runs | length) | list }}"
      loop_control:
        loop_var: training_position
        label: "{{ training_run.name }}"
      register: training_ended

    - name: Wait for the jobs that ask for it
      ansible.builtin.import_tasks: jobs.yml
      vars:
        training_waits: true
      when:
        - not ansible_check_mode
        - (training_train_jobs + training_tf_jobs) | selectattr('wait', 'defined') | map(attribute='wait') | map('bool') is any
