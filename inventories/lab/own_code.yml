---
# The manual's first training example, with a model that needs no download. `make demo` runs it:
#   bin/lab exec -- ansible-playbook site.yml --tags train -e @inventories/lab/own_code.yml
gpufleet_runs:
  - name: gpt
    hosts: "{{ groups['trainers'][:2] }}"
    code: examples/training/huggingface
    command: [train.py, --output=/mnt/nvme/checkpoints/gpt, --model=tiny, --steps=500]
    checkpoint_dir: /mnt/nvme/checkpoints/gpt
    wait: true
