"""A standby rank under the real torchrun. This runs in the Python that has PyTorch."""

import importlib
import os
import runpy
import socket
import subprocess
import sys
from array import array
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
OBSERVER = CHECKOUT / "plugins/module_utils/_supervisor/observer"
SUPPORT = runpy.run_path(str(CHECKOUT / "tests/support/standby_job.py"))
SCRIPT = f"""
import torch
from torch.distributed.elastic.multiprocessing.errors import record

@record
def main():
    torch.distributed.init_process_group("gloo")
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for batch in torch.utils.data.DataLoader(range(3), num_workers=1):
        optimizer.step()
    raise ValueError("the script's own error")
{SUPPORT["TELL"]}
if "GPUFLEET_ATTEMPT" in os.environ:
    main()
"""


def test_torchrun_takes_a_standby_for_its_rank(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "plugins")
    standby = importlib.import_module("module_utils._supervisor.node.standby")
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "log").touch()
    torchrun = tmp_path / "torchrun"
    torchrun.write_text(f"#!{sys.executable}\nfrom torch.distributed.run import main\nmain()\n")
    torchrun.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [str(torchrun), "--node_rank=0", "--master_addr=127.0.0.1", f"--master_port={port}"]
    command += ["--tee=3", "train.py"]
    env = {"PYTHONPATH": str(OBSERVER), "GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(tmp_path)}

    def told_in(log):
        return SUPPORT["told_in"](log.replace("[default0]:", ""))

    first = subprocess.check_output(command, env={**os.environ, **env}, cwd=tmp_path, text=True)
    job = {"torchrun": str(torchrun), "env": env, "chdir": str(tmp_path)}
    warm = standby.warm_up(job, [SUPPORT["rank_like"](told_in(first))])
    try:
        pid = SUPPORT["await_standby_rank"](warm)
        assert "libtorch" in Path(f"/proc/{pid}/maps").read_text()
        late = {"GPUFLEET_ATTEMPT": "2", "GPUFLEET_COUNTERS": f"{tmp_path}/rank-"}
        assert standby.set_off(warm, standby.go_for(command, late, tmp_path, f"{tmp_path}/log"))
        assert warm.wait(240) == 1
    finally:
        warm.kill()

    log = (tmp_path / "log").read_text()
    assert told_in(log)["pid"] == pid
    assert "the script's own error" in log.partition("Root Cause")[2]  # from the error file
    steps = array("q", (tmp_path / "rank-0").read_bytes())[0]
    assert steps == 3
