---
# One play, not the playbooks in a row: Ansible stops at a play in which every host fails,
# and the summary and the report are wanted most then.
- name: Take the fleet to training
  hosts: "{{ groups | gpufleet.ops.fleet_pattern }}"
  gather_facts: false
  tasks:
    - name: Do each step, then report
      block:
        - name: Check the inventory
          ansible.builtin.import_tasks: tasks/check_inventory.yml

        - name: Note when the hosts are checked
          ansible.builtin.set_fact:
            site_checked_at: "{{ now().timestamp() }}"
          run_once: true
          tags: label

        - name: Note that the datasets will be staged
          ansible.builtin.set_fact:
            site_stages: true
          run_once: true
          tags: stage

        # Validating a role's variables costs a process for each host. So gpu_node and datasets
        # check their own. With run_once, a role has only the first host's validated, which are
        # those that it reads.
        - name: Make first contact
          vars:
            # The health check also validates the role's variables, and looks at the datasets.
            site_visit: true
            # An unreachable host skips `always`, so one host has to count as failed instead.
            site_keeps_first_host: true
          block:
            - name: Label the nodes
              ansible.builtin.import_role:
                name: gpufleet.ops.gpu_node
                rolespec_validate: false
              tags: label

        - name: Stage the datasets
          ansible.builtin.import_role:
            name: gpufleet.ops.datasets
            tasks_from: stage
          tags: stage

        - name: Apply the queues and runtimes
          ansible.builtin.import_role:
            name: gpufleet.ops.scheduling
          run_once: true
          tags: schedule

        - name: Prove the network
          ansible.builtin.import_role:
            name: gpufleet.ops.nccl_validate
          tags: validate

        - name: Train
          ansible.builtin.import_role:
            name: gpufleet.ops.training
          run_once: true
          tags: train
      always:
        # The report is written first, as only it knows the Nodes' state for the summary.
        - name: Write the report, then sum up even if that fails
          block:
            - name: Audit
              ansible.builtin.import_role:
                name: gpufleet.ops.audit
                tasks_from: write_for_site
              run_once: true
              tags: audit
          always:
            - name: Sum up, then show the report even if that fails
              block:
                - name: Summary
                  ansible.builtin.debug:
                    msg: >-
                      {{ ansible_play_hosts_all | gpufleet.ops.fleet_summary(
                           hostvars,
                           ansible_play_hosts,
                           registered=site_registered,
                           audited=audit_report.health | default(none)) }}
                  vars:
                    site_registered:
                      health: gpu_node_checked
                      labels: gpu_node_labelled
                      datasets: datasets_results
                      queues: scheduling_queues_result
                      runtimes: scheduling_runtimes_result
                      burn: nccl_validate_burn_result
                      nccl: nccl_validate_result
                      nccl_off: nccl_validate_off
                      runs: [training_started, training_ended]
                      jobs: [training_train_jobs_result, training_tf_jobs_result]
                  run_once: true
                  tags: always
              always:
                - name: Show the report
                  ansible.builtin.import_role:
                    name: gpufleet.ops.audit
                    tasks_from: show
                  when: audit_report.lines is defined
                  tags: audit
