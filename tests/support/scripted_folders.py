"""A host's checkpoint folder with no files in it, for large runs. folders.py has real ones."""

import hashlib
import time

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints import protocol

_SAVE_BYTES = 1 << 30


class Disk:
    """What the hosts that share a folder see."""

    def __init__(self, name):
        self.name = name
        self.written = protocol.EMPTY_PART  # the id of what the script has in the folder
        self.written_at = None
        self.written_after = 0  # steps of its attempt
        self.committed = protocol.EMPTY_PART
        self.stored = set()  # ids of parts, as is the next
        self.restored = set()
        self.record = protocol.Record(saves=[])

    def write(self, step, steps_of_attempt):
        self.written = hashlib.sha256(f"{self.name} {step}".encode()).hexdigest()
        self.written_at = time.monotonic()
        self.written_after = steps_of_attempt
        self.restored = set()


class ScriptedFolder:
    """Keeps the promises of CheckpointCalls."""

    def __init__(self, hosts, host):
        self._hosts = hosts
        self._host = host
        self._disk = host.disk

    def open(self, *, with_record):
        disk = self._disk
        return protocol.Opened(
            path="/saves",
            disk=disk.name,
            endpoint=self.endpoint(),
            record=disk.record if with_record else protocol.Record(saves=[]),
            parts=sorted(disk.stored | disk.restored),
            stored=sorted(disk.stored),
            other_runs=[],
            unjudged=None,
        )

    def endpoint(self):
        return protocol.Endpoint(address=self._host.name, port=40000)

    def look(self, *, attempt_id, logged_step_ago, at_files, up_to_last_step, largest_file):
        disk = self._disk
        training = self._host.torchrun.training
        look = protocol.Look(
            version="",
            changed=False,
            changed_bytes=0,
            status_changed=False,
            shape={},
            written_ago=None,
            late_shape={},
            largest_file=0,
            is_empty=True,
            stepped_ago=None,
            steps_at_save=None,
            unfinished=[],
            newest_file=None,
            alive_ago=None if self._host.torchrun.exit_code == 0 else 0,
            seconds=0,
        )
        if training.steps:
            look.update(stepped_ago=time.monotonic() - training.stepped_at)
        if at_files and disk.written:
            look.update(version=disk.written, is_empty=False, largest_file=_SAVE_BYTES)
        if at_files and disk.written != disk.committed:
            look.update(
                changed=True,
                changed_bytes=_SAVE_BYTES,
                shape={"shard-#.pt": protocol.Amount(files=1, bytes=_SAVE_BYTES)},
                written_ago=time.monotonic() - disk.written_at,
                steps_at_save=disk.written_after,
            )
        return look

    def open_files(self, *, attempt_id):
        return []

    def part_ids(self):
        return sorted(self._disk.stored)

    def capture(self, *, version, obsolete, written):
        disk = self._disk
        if version not in (None, disk.written):
            return protocol.Captured(part=None, no_room=None)
        disk.stored.difference_update(obsolete)
        if disk.written:
            disk.stored.add(disk.written)
        return protocol.Captured(part=disk.written, no_room=None)

    def commit(self, *, record, captured, confirmed):
        self._disk.record = record
        if captured:
            self._disk.committed = self._disk.written

    def tidy(self, *, record, obsolete):
        self._disk.stored.difference_update(obsolete)
        self._disk.record = record

    def keep_copy(self, *, part_id, endpoints, record, obsolete):
        self._fetch(part_id, endpoints)
        self.tidy(record=record, obsolete=obsolete)
        self._disk.stored.add(part_id)

    def note_end(self):
        pass

    def edits(self):
        return protocol.Edits(removed=[], written=[], emptied=False)

    def restore(self, *, part_ids, own_parts, endpoints, leave_out, leave_alone):
        disk = self._disk
        for part_id in part_ids:
            self._fetch(part_id, endpoints[part_id])
        disk.restored = set(part_ids)
        disk.written = part_ids[own_parts[0]] if own_parts else protocol.EMPTY_PART
        disk.committed = disk.written
        return protocol.Restored(moved=[], aside=None)

    def close(self):
        pass

    def _fetch(self, part_id, endpoints):
        for name in [self._host.name, *(endpoint["address"] for endpoint in endpoints)]:
            host = self._hosts[name]
            if host.is_on and (part_id in host.disk.stored or part_id in host.disk.restored):
                return
        raise FleetError("checkpoint_damaged", "No host has it.", "None.")
