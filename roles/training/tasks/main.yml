---
- name: Check that all the hosts declare the same
  ansible.builtin.assert:
    that: ansible_play_batch | gpufleet.ops.fleet_agrees(hostvars, item)
    fail_msg: >-
      {{ item }} differs between hosts, and only one host's would count.
      Fix: Declare it once, in group_vars/all.
    quiet: true
  loop: [gpufleet_runs, gpufleet_train_jobs, gpufleet_tf_jobs]
  run_once: true

- name: Check that there is something to restart
  ansible.builtin.assert:
    that: training_restart in training_declared.names
    fail_msg: >-
      No run or job is named {{ training_restart }}, so nothing was restarted.
      Fix: Give gpufleet_restart a declared name.
    quiet: true
  vars:
    training_declared: "{{ (training_runs + training_jobs) | gpufleet.ops.training_overview }}"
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
      module_defaults:
        gpufleet.ops.supervised_run: >-
          {{ training_run | gpufleet.ops.run_launch_options(
               restart=training_restart, shared=gpufleet_training | default(none)) }}
      loop: "{{ range(training_runs | length) | list }}"
      loop_control:
        loop_var: training_position
        label: "{{ training_run.name | default('no name') }}"
      register: training_started

    - name: Submit the jobs
      ansible.builtin.import_tasks: jobs.yml
      vars:
        training_step: submit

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

    # Included, as imported tasks would register over the submissions' results even when skipped.
    - name: Wait for the jobs that ask for it
      ansible.builtin.include_tasks: jobs.yml
      vars:
        training_step: wait
      when:
        - not ansible_check_mode
        - (training_jobs | gpufleet.ops.training_overview).any_waits
