---
cifar10_path: /home/ubuntu/cifar-10-batches-py

# Each entry holds the options of dataset_stage.
gpufleet_datasets:
  - preset: cifar10
    dest: "{{ cifar10_path }}"
    # mirrors: [https://mirror.example.com/cifar-10-python.tar.gz]  # the official host is slow

  - src: s3://datasets/imagenet-shards
    dest: /mnt/nvme/dataset
    require_mount: true  # never fill the root disk because the NVMe volume is not mounted
    # checksum: sha256:...  # pins the dataset to the digest that a first run reports
    # s3:  # without keys, each node uses its own AWS credentials
    #   endpoint: https://s3.example.com
    #   access_key: "{{ vault_s3_access_key }}"
    #   secret_key: "{{ vault_s3_secret_key }}"
