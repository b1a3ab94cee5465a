#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: dataset_stage
short_description: Put a verified copy of a dataset on a node
version_added: 0.1.0
description:
  - Fetches an archive or an S3 prefix, verifies it, and only then makes O(dest) a link to it.
  - A folder at O(dest) that holds anything and is not ours is never touched.
  - S3 transfers use rclone. A node that has none gets the controller's.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
options:
  src:
    description: An C(s3://bucket/prefix), or the C(http) or C(https) address of a tar or zip archive.
    type: str
  preset:
    description: A well-known dataset. It supplies the official O(src) and O(checksum), unless you give them.
    type: str
    choices: [cifar10]
  dest:
    description: The absolute path at which the node has the dataset.
    type: path
    required: true
  checksum:
    description:
      - For an archive, which needs one, that of the file, as V(md5:HEX), V(sha1:HEX), V(sha256:HEX) or V(sha512:HEX).
      - For S3, the RV(digest) of the whole tree. Without it, O(dest) follows whatever the prefix holds.
    type: str
  strip_top_folder:
    description: When an archive holds one folder and nothing beside it, that folder becomes O(dest).
    type: bool
    default: true
  verify:
    description: V(quick) trusts files whose size and time match the manifest. V(full) hashes every file again.
    type: str
    choices: [quick, full]
    default: quick
  s3:
    description: The S3 store. Without keys, the node's own AWS credentials are used.
    type: dict
    suboptions:
      endpoint:
        description: The address of a store other than AWS.
        type: str
      region:
        description: The bucket's region.
        type: str
      access_key:
        description: The access key.
        type: str
      secret_key:
        description: The secret key.
        type: str
"""

EXAMPLES = r"""
- name: Stage CIFAR-10
  gpufleet.ops.dataset_stage:
    preset: cifar10
    dest: /home/ubuntu/cifar-10-batches-py

- name: Stage shards from S3 to NVMe
  gpufleet.ops.dataset_stage:
    src: s3://datasets/imagenet-shards
    dest: /mnt/nvme/dataset
    s3:
      endpoint: https://s3.example.com
      access_key: "{{ vault_s3_access_key }}"
      secret_key: "{{ vault_s3_secret_key }}"
"""

RETURN = r"""
dest:
  description: Where the node has the dataset.
  returned: success
  type: str
path:
  description: The version that O(dest) links to. It stays whole when O(dest) moves on.
  returned: when the dataset is there
  type: str
digest:
  description: The SHA-256 of what C(sha256sum) prints for all the files, in bytewise order of their relative paths.
  returned: when the dataset is there
  type: str
files:
  description: The number of files.
  returned: when the dataset is there
  type: int
bytes:
  description: Their size in all.
  returned: when the dataset is there
  type: int
bytes_from_origin:
  description: What this run fetched from O(src).
  returned: when the dataset is there
  type: int
bytes_from_peers:
  description: What this run fetched from other nodes.
  returned: when the dataset is there
  type: int
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import finish
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.stage import stage


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "src": {"type": "str"},
            "preset": {"type": "str", "choices": ["cifar10"]},
            "dest": {"type": "path", "required": True},
            "checksum": {"type": "str"},
            "strip_top_folder": {"type": "bool", "default": True},
            "verify": {"type": "str", "choices": ["quick", "full"], "default": "quick"},
            "s3": {
                "type": "dict",
                "options": {
                    "endpoint": {"type": "str"},
                    "region": {"type": "str"},
                    "access_key": {"type": "str", "no_log": True},
                    "secret_key": {"type": "str", "no_log": True},
                },
                "required_together": [["access_key", "secret_key"]],
            },
        },
        required_one_of=[["src", "preset"]],
        supports_check_mode=True,
    )
    finish(module, lambda: stage(module.params, check_mode=module.check_mode))


if __name__ == "__main__":
    main()
