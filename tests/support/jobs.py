"""Options for jobs that are small enough for the lab."""

import json

from tests.lab.images import PYTORCH, PYTORCH_MOUNTS

POD = {
    "image": PYTORCH,
    "host_mounts": PYTORCH_MOUNTS,
    "cpu": "100m",
    "memory": "2Gi",
    "shm_size": "256Mi",
}
CIFAR10 = [
    {
        "dest": "/home/ubuntu/cifar-10-batches-py",
        "mount_path": "/workspace/data/cifar-10-batches-py",
    }
]
# A trainer that is held to a tenth of a core would take minutes to import its framework.
UNTHROTTLED = {"spec": {"containers": [{"name": "node", "resources": {"limits": {"cpu": None}}}]}}


def upload_to(lab, destination):
    keys = json.loads((lab.state / "s3.json").read_text())
    return {
        "destination": destination,
        "secret": "objstore-cred",
        "access_key": keys["AWS_ACCESS_KEY_ID"],
        "secret_key": keys["AWS_SECRET_ACCESS_KEY"],
        "endpoint": keys["AWS_ENDPOINT_URL"],
        "image": PYTORCH,
    }


def offer_volume(lab, name):
    """The lab has no provisioner, so a folder of the node waits for a claim of the class `name`."""
    spec = {
        "capacity": {"storage": "500Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": name,
        "hostPath": {"path": f"/mnt/nvme/{name}", "type": "DirectoryOrCreate"},
    }
    lab.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
    )
    return {"claim": name, "size": "500Gi", "storage_class": name}


def in_s3(lab, prefix):
    folder = lab.state / "minio" / prefix
    return sorted(str(path.parent.relative_to(folder)) for path in folder.rglob("xl.meta"))
