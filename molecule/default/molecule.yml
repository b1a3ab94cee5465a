---
# Runs inside the lab, which `make molecule` starts and stops.
prerun: false
ansible:
  cfg:
    connection:
      pipelining: true
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook:
        - --inventory=${ANSIBLE_INVENTORY}
        - --extra-vars=lab_training_steps=25
scenario:
  test_sequence:
    - converge
    - idempotence
    - verify
