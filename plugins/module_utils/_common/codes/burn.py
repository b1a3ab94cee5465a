"""What the burn check says of a GPU."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A GPU stayed under the floor for its model in two tries.
    # Fix: If many GPUs are named, look at what they share: cooling, clock settings, the BIOS.
    "burn_below_floor",
    # The work on a GPU ended with an error or a signal.
    # Fix: Look for Xid lines in `dmesg`. If all like GPUs crash, suspect PyTorch or the driver.
    "burn_crashed",
    # A GPU was left alone, as it is busy or in MIG mode.
    # Fix: Check it again when it is idle and whole.
    "burn_gpu_skipped",
    # A GPU stopped answering under load.
    # Fix: Look for Xid lines in `dmesg`, then drain and reboot the host.
    "burn_hung",
    # Like GPUs gave different bits for the same work, and no result has a majority.
    # Fix: Check them again together with more like GPUs.
    "burn_no_majority",
    # A GPU has no like GPU in this check, so its speed or its bits were compared with no other's.
    # Fix: Check it together with hosts that have the same GPUs, software and power limit.
    "burn_not_compared",
    # The burn did not start on a host or a GPU, or broke off. This says nothing of the hardware.
    # Fix: Check that the job's PyTorch is there, and that it can use the GPUs.
    "burn_not_run",
    # The burn ran out of memory, on a GPU or on its host.
    # Fix: Free the memory, or give the pod more.
    "burn_out_of_memory",
    # A GPU was over 10% under the median of like GPUs in two tries.
    # Fix: Check its cooling, its power and its PCIe link. Have it replaced if they are sound.
    "burn_slow",
    # Heat, its power supply or a lower power limit held a GPU's clocks back under load.
    # Fix: Check the fans or the coolant flow, the inlet temperature and the power supplies.
    "burn_throttled",
    # A GPU looked slow, but a second try did not confirm it.
    # Fix: Check it again with more seconds, when nothing else runs on the host.
    "burn_unconfirmed",
    # One GPU gave different bits for the same work.
    # Fix: Take it out of service, and distrust what was trained on it.
    "burn_unstable_bits",
    # A GPU gave other bits than most like GPUs for the same work.
    # Fix: Take it out of service, and distrust what was trained on it.
    "burn_wrong_bits",
]
