---
# What site.yml does on the lab. The lab_* variables come from the inventory that `bin/lab up` writes.
gpufleet_kubernetes: "{{ lab_kubernetes }}"

# The nodes have this machine's limits and disk, which are not a GPU host's.
gpufleet_health:
  min_memlock_mib: 0
  min_shm_mib: 0
  max_nvme_percent: 100

cifar10_path: /home/ubuntu/cifar-10-batches-py

gpufleet_staging:
  rclone: /opt/lab/bin/rclone
  min_free_percent: 0

gpufleet_datasets:
  - src: "{{ lab_cifar10_url }}"
    checksum: "{{ lab_cifar10_checksum }}"
    dest: "{{ cifar10_path }}"
  - src: "{{ lab_shards_url }}"
    checksum: "{{ lab_shards_checksum }}"
    dest: /mnt/nvme/dataset
    s3:
      endpoint: "{{ lookup('ansible.builtin.env', 'AWS_ENDPOINT_URL') }}"
      access_key: "{{ lookup('ansible.builtin.env', 'AWS_ACCESS_KEY_ID') }}"
      secret_key: "{{ lookup('ansible.builtin.env', 'AWS_SECRET_ACCESS_KEY') }}"

gpufleet_queues:
  - name: training-queue
    capability:
      cpu: 100
      memory: 512Gi
      nvidia.com/gpu: 24
      nvidia.com/hostdev: 6

gpufleet_pod:
  shm_size: 256Mi
  host_mounts: "{{ lab_image_mounts }}"

lab_runtime:
  image: "{{ lab_pytorch_image }}"
  queue: training-queue
  num_nodes: 2
  cpu: 500m
  memory: 2Gi
  rdma_per_node: 2
  host_mounts: "{{ lab_image_mounts + [{'host_path': cifar10_path, 'mount_path': '/workspace/data/cifar-10-batches-py'}] }}"

gpufleet_runtimes:
  - "{{ lab_runtime | combine({'name': 'torch-distributed-volcano', 'framework': 'torch'}) }}"
  - "{{ lab_runtime | combine({'name': 'tensorflow-distributed-volcano', 'framework': 'tensorflow'}) }}"

# There is no GPU and no RDMA here, so the probe runs one CPU rank on each node over TCP.
gpufleet_nccl:
  image: "{{ lab_pytorch_image }}"
  launcher: "{{ 'kubernetes' if lab_kubelets else 'ssh' }}"
  backend: gloo
  require: any
  ranks_per_node: 1
  max_message_mib: 1
  timeout: "{{ lab_nccl_timeout | default(120) }}"

# The burn loads one CPU of each node.
gpufleet_burn:
  device: cpu
  seconds: 5

# For `bin/lab up --rdma`. The guests share this machine's CPUs, so their speed says nothing.
gpufleet_rdma:
  min_gbit: 0
  outlier_ratio: 0
  seconds: 2
  message_kib: 16
  timeout: 300

gpufleet_audit:
  fit: [{nodes: 2, gpus_per_node: 8, pool: train}]

gpufleet_training:
  nproc_per_node: 1
  require_cuda: false
  env:
    OMP_NUM_THREADS: 1
  placeholder:
    image: "{{ lab_pytorch_image }}"

lab_training_steps: 225

gpufleet_runs:
  - name: cifar10
    hosts: "{{ groups['trainers'][:2] }}"  # two ranks keep a small machine busy
    command:
      - -m
      - trainkit.examples.cifar10_torch
      - --data={{ cifar10_path }}
      - --output=/mnt/nvme/checkpoints/cifar10
      - --steps={{ lab_training_steps }}
      - --batch-size=16
      - --checkpoint-every=25
      - --log-every=25
    done_file: /mnt/nvme/checkpoints/cifar10/DONE
    wait: true
