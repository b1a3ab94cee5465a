---
- name: Work on the cluster
  delegate_to: localhost
  vars:
    ansible_become: false
    training_restarts: "{{ not training_waits and training_job.restart | default(training_job.name | default('') == training_restart) | bool }}"
    training_ignored: >-
      {{ training_job.ignore_checks | default([])
         + (training_made_earlier if ansible_check_mode and scheduling_queues_result is defined else []) }}
  block:
    - name: "TrainJobs: {{ 'wait' if training_waits else 'submit' }}"
      gpufleet.ops.train_job:
        name: "{{ training_job.name | default(omit) }}"
        restart: "{{ training_restarts }}"
        wait: "{{ training_waits and training_job.wait | default(false) | bool }}"
        ignore_checks: "{{ training_ignored }}"
      module_defaults:
        gpufleet.ops.train_job: "{{ training_cluster | combine(training_job) }}"
      vars:
        training_job: "{{ training_train_jobs[training_position] }}"
      loop: "{{ range(training_train_jobs | length) | list }}"
      loop_control:
        loop_var: training_position
        label: "{{ training_job.name | default('no name') }}"
      register: training_train_jobs_result

    - name: "TFJobs: {{ 'wait' if training_waits else 'submit' }}"
      gpufleet.ops.tf_job:
        name: "{{ training_job.name | default(omit) }}"
        restart: "{{ training_restarts }}"
        wait: "{{ training_waits and training_job.wait | default(false) | bool }}"
        ignore_checks: "{{ training_ignored }}"
      module_defaults:
        gpufleet.ops.tf_job: "{{ training_cluster | combine(training_pod, training_job) }}"
      vars:
        training_job: "{{ training_tf_jobs[training_position] }}"
      loop: "{{ range(training_tf_jobs | length) | list }}"
      loop_control:
        loop_var: training_position
        label: "{{ training_job.name | default('no name') }}"
      register: training_tf_jobs_result
