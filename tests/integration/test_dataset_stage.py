"""Staging from MinIO to three nodes. A rate limit keeps a transfer going while a fault hits it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.object_store import tree_checksum
from tests.lab.pki import Authority
from tests.lab.processes import wait_until
from tests.lab.shape import HUB_IP
from tests.support.hosts import write_tree
from tests.support.lab import codes, needs_root, running_lab

DIGEST = "find . -type f -printf '%P\\0' | LC_ALL=C sort -z | xargs -0 sha256sum -- | sha256sum"
WORKERS = "grep -ls '(gpufleet-stage) [^Z]' /proc/[0-9]*/stat | cut -d/ -f3"
CUT_OTHER_CONNECTIONS = """
kill $(grep -las '^sshd.*root@notty' /proc/[0-9]*/cmdline | cut -d/ -f3 | grep -vx $PPID)
true
"""
SILENT_SERVER = """
import socket, time
server = socket.create_server(("hub", 0))
print(server.getsockname()[1], flush=True)
time.sleep(300)
"""
CREDENTIALS = "[default]\naws_access_key_id={access_key}\naws_secret_access_key={secret_key}\n"
ODD_NAMES = (
    "a b",
    'it\'s "so"',
    "new\nline",
    "ü/文",
    "tab\t",
    "back\\slash",
    "#hash",
    " lead",
    "50%+&?",
    "look\u240aalike",
)
SLOW = {"max_rate_gbit": 0.008}  # 1 MB a second


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "3", "--ssh-only")


class Dataset:
    def __init__(self, lab, name):
        self.lab, self.name, self.dest = lab, name, f"/mnt/nvme/{name}"
        keys = json.loads((lab.state / "s3.json").read_text())
        self.s3 = {
            "endpoint": keys["AWS_ENDPOINT_URL"],
            "access_key": keys["AWS_ACCESS_KEY_ID"],
            "secret_key": keys["AWS_SECRET_ACCESS_KEY"],
        }
        self.local = lab.state / "origins" / name

    def publish(self, files):
        """Files above 5 MiB become multipart objects without an MD5."""
        write_tree(self.local, files)
        flags = "--s3-provider Other --s3-env-auth --s3-endpoint $AWS_ENDPOINT_URL"
        flags += " --s3-upload-cutoff 5M --s3-disable-checksum"
        origin = f"/run/lab/origins/{self.name}"
        self.lab.shell(f"rclone -q copy {origin} :s3:datasets/{self.name} {flags}")
        return self

    def options(self, **options):
        return {"src": f"s3://datasets/{self.name}", "dest": self.dest, "s3": self.s3, **options}

    def stage(self, hosts="node1", *flags, **options):
        return self.lab.module(hosts, "dataset_stage", *flags, **self.options(**options))

    def digest_on(self, node):
        output = self.lab.on(node, f"cd {self.dest} 2>/dev/null && {DIGEST} || echo absent")
        return output.split()[0]

    def digest(self):
        return self.lab.shell(f"cd /run/lab/origins/{self.name} && {DIGEST}").split()[0]

    def store(self, node):
        return self.lab.state / "nodes" / node / "nvme" / f".{self.name}.gpufleet"

    def corrupt(self, name, *, copy_of):
        """Changes a file on node1, and keeps its size and time."""
        overwrite = f"cp -p {name} /tmp/t; cat {copy_of} > {name}; touch -r /tmp/t {name}"
        self.lab.on("node1", f"cd {self.dest}; {overwrite}")

    def await_files(self, node, number=3):
        def have_arrived():
            files = self.store(node).glob("incoming/tree/*.bin")
            whole = [path for path in files if path.stat().st_size == 100_000]
            return len(whole) >= number

        wait_until(have_arrived, "nothing arrives")


@pytest.fixture
def dataset(lab, request):
    return Dataset(lab, request.node.name[5:45])


@pytest.fixture
def background():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


def blobs(number, size=100_000, seed=0):
    chance = random.Random(seed)
    return {f"{index:03}.bin": chance.randbytes(size) for index in range(number)}


def total(ran, key):
    return sum(result[key] for result in ran.task().values())


def test_odd_names_arrive_intact_and_are_fetched_once(lab, dataset):
    files = {name: name.encode() for name in ODD_NAMES}
    files |= {"empty": b"", "multipart": bytes(6 << 20)}
    files |= blobs(60)
    size = sum(map(len, files.values()))
    ran = dataset.publish(files).stage("node1,node2", "--forks=1", "-vvv").succeeded()
    digest = dataset.digest()
    assert dataset.digest_on("node1") == dataset.digest_on("node2") == digest
    assert total(ran, "bytes_from_origin") == size
    assert total(ran, "bytes_from_peers") == size
    assert ran.task()["node1"]["digest"] == f"sha256:{digest}"
    assert lab.on("node1", WORKERS) == ""
    assert dataset.s3["secret_key"] not in ran.output.partition("Using")[2]

    ran = dataset.stage("gpu_nodes").succeeded()
    assert ran.outcomes() == {"node1": "ok", "node2": "ok", "node3": "changed"}
    assert total(ran, "bytes_from_origin") == 0
    assert dataset.digest_on("node3") == digest


@needs_root
def test_an_update_fetches_what_changed_and_spares_a_version_in_use(lab, dataset):
    first = dataset.publish(blobs(10)).stage().succeeded().result["path"]
    read = f"cd {dataset.dest}; setsid sleep 600 >/dev/null 2>&1 </dev/null & echo $!"
    reader = lab.on("node1", read)
    options = {"keep_versions": 0, "owner": "1000", "mode": "0640"}
    result = dataset.publish(blobs(1, seed=1)).stage(**options).succeeded().result
    assert result["bytes_from_origin"] == 100_000
    assert dataset.digest_on("node1") == dataset.digest()
    permissions = lab.on("node1", f"stat -Lc %u:%a {dataset.dest} {dataset.dest}/000.bin")
    assert permissions.split() == ["1000:750", "1000:640"]
    assert lab.on("node1", f"stat -c %u:%a {first}/005.bin") == "0:644\n"
    digest_of_first = lab.on("node1", f"cd {first} && {DIGEST}").split()[0]
    assert f"sha256:{digest_of_first}" == tree_checksum(blobs(10))

    lab.on("node1", f"kill {reader}")
    dataset.corrupt("003.bin", copy_of="004.bin")
    same = dataset.options(**options)
    verified = dataset.options(**options, verify="full")
    pruned, quick, full = lab.series("node1", "dataset_stage", same, same, verified)
    assert [each["changed"] for each in (pruned, quick, full)] == [True, False, True]
    assert [each["bytes_from_origin"] for each in (pruned, quick, full)] == [0, 0, 100_000]
    assert dataset.digest_on("node1") == dataset.digest()
    assert len(list(dataset.store("node1").glob("versions/*.json"))) == 1


def test_a_lying_peer_is_replaced_by_the_origin(dataset):
    dataset.publish(blobs(4)).stage().succeeded()
    dataset.corrupt("001.bin", copy_of="002.bin")
    result = dataset.stage("node1,node2").succeeded().task()["node2"]
    assert result["bytes_from_origin"] == 100_000
    assert dataset.digest_on("node2") == dataset.digest()


def test_a_killed_transfer_harms_nothing_and_resumes(lab, dataset, background):
    dataset.publish(blobs(1)).stage().succeeded()
    before = dataset.digest()
    running = background(dataset.publish(blobs(120, seed=1)).stage, **SLOW)
    dataset.await_files("node1", 10)
    command_lines = lab.on("node1", "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '")
    assert dataset.s3["secret_key"] not in command_lines
    lab.on("node1", f"kill -9 $({WORKERS})")
    assert codes(running.result().result) == ["transfer_died"]
    assert dataset.digest_on("node1") == before
    assert dataset.stage().succeeded().result["bytes_from_origin"] <= 110 * 100_000
    assert dataset.digest_on("node1") == dataset.digest()


def test_a_node_that_loses_power_stops_no_other_and_catches_up(lab, dataset, background):
    hasty = "ansible_timeout=3"
    running = background(dataset.publish(blobs(200)).stage, "node1,node2", "-e", hasty, **SLOW)
    dataset.await_files("node2")
    with lab.fault("node2", "off"):
        ran = running.result()
    assert ran.outcomes() == {"node1": "changed", "node2": "failed"}, ran.output
    assert "MB/s" in ran.output or "kB/s" in ran.output
    assert [dataset.digest_on(node) for node in ("node1", "node2")] == [dataset.digest(), "absent"]
    dataset.stage("node1,node2").succeeded()
    assert dataset.digest_on("node2") == dataset.digest()


def test_an_origin_that_changes_mid_copy_leaves_nothing(dataset, background):
    running = background(dataset.publish(blobs(150)).stage, **SLOW)
    dataset.await_files("node1", 1)
    dataset.publish(blobs(150, seed=1))
    assert codes(running.result().result) == ["origin_changed"]
    assert dataset.digest_on("node1") == "absent"
    dataset.stage().succeeded()
    assert dataset.digest_on("node1") == dataset.digest()


def test_two_runs_at_once_and_a_dropped_connection(lab, dataset, background):
    first = background(dataset.publish(blobs(100)).stage, "node1,node2", **SLOW)
    # It is the transfer that outlasts its connection, not a first look at a host.
    dataset.await_files("node1", 15)
    lab.on("node1", CUT_OTHER_CONNECTIONS)
    second = background(dataset.stage, "node1,node2", **SLOW)
    first.result().succeeded()
    second.result().succeeded()
    assert dataset.digest_on("node1") == dataset.digest_on("node2") == dataset.digest()
    assert len(list(dataset.store("node1").glob("versions/*.json"))) == 1


@needs_root
def test_a_disk_that_is_too_small_or_fills_up(lab, dataset, background):
    lab.on("node1", "mkdir /small && mount -t tmpfs -o size=16m,nr_inodes=150 none /small")
    dataset.dest = "/small/data"
    dataset.publish(blobs(1)).stage().succeeded()
    before = dataset.digest()
    running = background(dataset.publish(blobs(100, seed=1)).stage, **SLOW)
    incoming = "ls /small/.data.gpufleet/incoming/tree 2>/dev/null; true"
    wait_until(lambda: lab.on("node1", incoming), "nothing arrives")
    lab.on("node1", "cat /dev/zero > /small/filler; true")
    ran = running.result()
    assert codes(ran.result) == ["no_space"], ran.output
    assert dataset.digest_on("node1") == before

    lab.on("node1", "rm /small/filler")
    dataset.publish({f"tiny/{number}": b"x" for number in range(100)})
    calls = [dataset.options(min_free_percent=90), dataset.options()]
    too_big, too_many = lab.series("node1", "dataset_stage", *calls)
    assert codes(too_big) == ["no_space"]
    assert codes(too_many) == ["no_inodes"]
    assert dataset.digest_on("node1") == before


def test_what_is_refused(lab, dataset):
    dataset.publish(blobs(2))
    theirs = f"{dataset.dest}-theirs"
    lab.on("node1", f"mkdir {theirs} && echo mine > {theirs}/notes")
    with lab.start("exec", "--", "python3", "-c", SILENT_SERVER) as silent:
        endpoint = f"http://hub:{silent.stdout.readline().strip()}"
        refusals = [
            ("origin_empty", {"src": "s3://datasets/mistyped"}),
            ("origin_failed", {"src": "s3://no-such-bucket/x"}),
            ("checksum_mismatch", {"checksum": "sha256:" + "0" * 64}),
            ("origin_failed", {"s3": {**dataset.s3, "endpoint": endpoint}, "stall_timeout": 1}),
            ("not_mounted", {"dest": "/srv/data", "require_mount": True}),
            ("dest_not_ours", {"dest": theirs}),
            ("dest_not_ours", {"dest": theirs, "state": "absent"}),
        ]
        calls = [dataset.options(**options) for _code, options in refusals]
        results = lab.series("node1", "dataset_stage", *calls)
        silent.terminate()
    assert [codes(result) for result in results] == [[code] for code, _options in refusals]
    assert dataset.digest_on("node1") == "absent"
    assert lab.on("node1", f"ls {theirs}") == "notes\n"


def test_a_private_authority_and_the_nodes_own_keys(lab, dataset):
    authority = Authority()
    identity = authority.issue("s3", addresses=[HUB_IP]).save(lab.state / "tls.pem")
    dataset.publish(blobs(2))
    keys = CREDENTIALS.format(**dataset.s3)
    lab.on("node3", "mkdir -p .aws && cat > .aws/credentials", stdin=keys)
    with lab.start("exec", "--", "python3", "-m", "tests.support.tls_proxy", identity) as proxy:
        s3 = {"endpoint": f"https://{HUB_IP}:{proxy.stdout.readline().strip()}"}
        untrusted, trusted = lab.series(
            "node3",
            "dataset_stage",
            dataset.options(s3=s3),
            dataset.options(s3={**s3, "ca_cert": authority.certificate}),
        )
        proxy.terminate()
    lab.on("node3", "rm -r .aws")
    assert "certificate" in untrusted["msg"]
    assert trusted["outcome"] == "changed"
    assert dataset.digest_on("node3") == dataset.digest()


def test_peer_servers_end_although_the_controller_dies(lab, dataset):
    options = json.dumps(dataset.publish(blobs(60)).options(**SLOW))
    script = 'echo $$; exec setsid ansible node1,node2 -m dataset_stage -a "$0" >/dev/null'
    command = ("sh", "-c", 'sh -c "$0" "$1"; true', script, options)
    with lab.start("exec", "--", *command) as controller:
        leader = int(controller.stdout.readline())
        for node in ("node1", "node2"):
            dataset.await_files(node)
        lab.shell(f"python3 -c 'import os; os.killpg({leader}, 9)'")
    wait_until(lambda: not lab.on("node1", WORKERS) + lab.on("node2", WORKERS), "a worker stays")
    assert dataset.digest_on("node1") == dataset.digest_on("node2") == dataset.digest()


def test_a_correct_copy_is_accepted_as_it_is(lab, dataset):
    files = blobs(2) | {"multipart": bytes(6 << 20)}
    dataset.publish(files)
    write_tree(lab.state / "nodes/node1/nvme" / dataset.name, files)
    accepted, again = lab.series("node1", "dataset_stage", dataset.options(), dataset.options())
    assert accepted["outcome"] == again["outcome"] == "ok"
    assert accepted["digest"] == again["digest"] == tree_checksum(files)
    assert again["bytes_from_origin"] == 0
    assert lab.on("node1", f"stat -c %F {dataset.dest}") == "directory\n"


def test_an_archive_is_downloaded_once_from_the_mirror_that_works(lab, dataset):
    options = {
        "src": "http://hub:9000/public/gone.tar.gz",
        "mirrors": ["{{ lab_cifar10_url }}"],
        "checksum": "{{ lab_cifar10_checksum }}",
    }
    ran = dataset.stage("gpu_nodes", **options).succeeded()
    downloaded = [bool(result["bytes_from_origin"]) for result in ran.task().values()]
    assert sorted(downloaded) == [False, False, True]
    assert "data_batch_1" in lab.on("node3", f"ls {dataset.dest}/")


def test_a_folder_on_the_controller(dataset):
    write_tree(dataset.local, blobs(3) | {"only/one": b"1"})
    options = {"src": str(dataset.local), "from_controller": True}
    ran = dataset.stage("node1,node2", **options).succeeded()
    assert ran.outcomes() == {"node1": "changed", "node2": "changed"}
    assert dataset.digest_on("node2") == dataset.digest()
    # On a port that is taken, no peer can serve.
    ran = dataset.stage("gpu_nodes", **options, peer_port=22).succeeded()
    assert ran.outcomes() == {"node1": "ok", "node2": "ok", "node3": "changed"}
