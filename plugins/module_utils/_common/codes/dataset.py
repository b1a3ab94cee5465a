"""Datasets and teardown."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: Give a whole tar (plain, gzip, bzip2 or xz) or zip archive.
    "archive_unreadable",
    # TODO
    # Fix: Pack it again with plain files and relative names.
    "archive_unsafe",
    # TODO
    # Fix: If the source changed on purpose, put its new checksum in the inventory; if not, repair
    # the source.
    "checksum_mismatch",
    # TODO
    # Fix: End the jobs that read it, and run again.
    "dataset_in_use",
    # TODO
    # Fix: Run again.
    "dest_changed",
    # TODO
    # Fix: Move it away, or choose another dest; for a mount point, choose a folder inside it. /
    # None yet. / Remove it yourself if it should go.
    "dest_not_ours",
    # TODO
    # Fix: Remove small files, or pack the dataset into shards.
    "no_inodes",
    # TODO
    # Fix: Free some, and run again. / Free some, and run again; it resumes. / Free some, lower
    # keep_versions or min_free_percent, or choose another dest.
    "no_space",
    # TODO
    # Fix: Mount the NVMe volume; see `findmnt` and /etc/fstab.
    "not_mounted",
    # TODO
    # Fix: Run again once it is at rest. / Run again once it is at rest. If its bucket is encrypted
    # with KMS, set s3.etag_is_md5 to false.
    "origin_changed",
    # TODO
    # Fix: Check src; it must name a whole folder.
    "origin_empty",
    # TODO
    # Fix: Check its mount and server. A new run resumes. / Check src, and that it is mounted. /
    # Check src, or add mirrors that this host can reach. / Check src, the s3 endpoint and its keys,
    # and that this host reaches the endpoint. A new run resumes.
    "origin_failed",
    # TODO
    # Fix: Cordon them if they should not.
    "quarantine_lifted",
    # TODO
    # Fix: Correct rclone. / Download it elsewhere, and set rclone to the zip's path on the
    # controller. / Set rclone to a program for it. / Set rclone to one for its processor.
    "rclone_missing",
    # TODO
    # Fix: Run again; it resumes.
    "transfer_died",
    # TODO
    # Fix: Remove or replace it. / Rename it at the source, to a plain relative path.
    "unsafe_name",
    # TODO
    # Fix: Run again.
    "upload_needed",
]
