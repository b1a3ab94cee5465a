"""The load on one device, in the job's PyTorch. A worker sees no GPU but its own."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch

from .events import Setup, Test
from .schedule import Step
from .settings import HANG_SECONDS, Device
from .software import cpu_model, fingerprint, short_hash

_MIB = 1 << 20
_GIB = 1 << 30
_SEED = 1
_INPUT_RANGE = 1 << 14  # a power of two, so that scaling by it is exact
_CHECKSUMS = 64  # for each product
_FIRST_WITH_BF16 = 8  # the compute capability of Ampere
_LARGE_CARD_BYTES = 7 * _GIB
_OWN_CONTEXT_BYTES = 3 * _GIB  # more than CUDA takes for itself


class _Sizes(NamedTuple):
    side: int  # of the matrices
    batch: int  # calls that are timed together, so that launching them does not count
    memory_bytes: int  # of each of three arrays; on GPUs, far more than their caches hold
    copy_bytes: int


_LARGE_CARD = _Sizes(side=8192, batch=8, memory_bytes=512 * _MIB, copy_bytes=128 * _MIB)
_SMALL_CARD = _Sizes(side=4096, batch=4, memory_bytes=256 * _MIB, copy_bytes=64 * _MIB)
_CPU = _Sizes(side=256, batch=1, memory_bytes=16 * _MIB, copy_bytes=16 * _MIB)


class _Batch(NamedTuple):
    call: Callable[[], None]
    amount: float  # in the test's unit: TFLOP or GB


def is_in_use(device: Device) -> bool:
    """In a pod, nvidia-smi does not show the processes of others. Their memory shows."""
    if device == "cpu":
        return False
    free, total = torch.cuda.mem_get_info()
    return bool(total - free > _OWN_CONTEXT_BYTES)


class Load:
    """Holds the buffers of all tests. It has run each test once, so none is timed cold."""

    def __init__(self, device: Device) -> None:
        torch.set_num_threads(1)
        self._on_gpu = device == "cuda"
        sizes, dtype = _CPU, torch.float32
        model, memory_bytes = cpu_model(), 0
        software = f"PyTorch {torch.__version__}"
        if self._on_gpu:
            card = torch.cuda.get_device_properties(0)
            model, memory_bytes = card.name, card.total_memory
            sizes = _LARGE_CARD if memory_bytes >= _LARGE_CARD_BYTES else _SMALL_CARD
            dtype = torch.bfloat16 if card.major >= _FIRST_WITH_BF16 else torch.float16
            software += f", CUDA {torch.version.cuda}, {card.multi_processor_count} SMs"

        self._products = torch.zeros(
            sizes.batch, sizes.side, sizes.side, dtype=dtype, device=device
        )
        self._batches: dict[Test, _Batch] = {
            "matmul_tflops": _matmuls(self._products),
            "memory_gbs": _additions(sizes, device),
            **_copies(sizes, device),
        }
        for batch in self._batches.values():
            self._time(batch)
        self._digests = Counter(self._take_digests())

        build = fingerprint(str(torch.version.git_version), on_cpu=not self._on_gpu)
        self.setup = Setup(
            model=model,
            memory_mib=memory_bytes // _MIB,
            host_cpu=cpu_model(),
            side=sizes.side,
            dtype=str(dtype).removeprefix("torch."),
            software=f"{software}, libraries {build}",
        )

    def run(self, step: Step) -> tuple[list[float], Counter[str]]:
        """The step's rates, and the digests of all products since the last step."""
        rates = []
        give_up_at = time.monotonic() + step.seconds + HANG_SECONDS / 4
        stretches = max(step.samples, 1)
        for _stretch in range(stretches):
            rate = self._sample(step.test, step.seconds / stretches)
            rates.append(float(f"{rate:.4g}"))
            if time.monotonic() > give_up_at:  # a device that crawls must not pass for hung
                break
        digests, self._digests = self._digests, Counter()
        return rates[: step.samples], digests

    def _sample(self, test: Test, seconds: float) -> float:
        batch = self._batches[test]
        amount = gpu_seconds = elapsed = 0.0
        began = time.perf_counter()
        while not amount or elapsed < seconds:
            gpu_seconds += self._time(batch)
            amount += batch.amount
            if test == "matmul_tflops":
                self._digests.update(self._take_digests())
            elapsed = time.perf_counter() - began
        # On a CPU all the time counts, as a quota may stop it at any point.
        return amount / (gpu_seconds if self._on_gpu else elapsed)

    def _time(self, batch: _Batch) -> float:
        """Runs it to its end. Gives the seconds by the GPU's own clock; 0 on a CPU."""
        if not self._on_gpu:
            batch.call()
            return 0
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        start.record()
        batch.call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def _take_digests(self) -> list[str]:
        """One for each product. The products are wiped, so that none can pass for the next.

        Their bits are summed as integers: in any order that is exact, and any one bit changes it.
        """
        words = self._products.view(torch.int64).view(len(self._products), _CHECKSUMS, -1)
        checksums = words.sum(dim=2).tolist()
        self._products.zero_()
        return [short_hash(of_product) for of_product in checksums]


def _matmuls(products: torch.Tensor) -> _Batch:
    """The inputs are drawn as integers on the CPU, so every device gets the same."""
    count, side, _side = products.shape
    generator = torch.Generator().manual_seed(_SEED)
    shape = (2, side, side)
    drawn = torch.randint(
        -_INPUT_RANGE, _INPUT_RANGE, shape, generator=generator, dtype=torch.int16
    )
    left, right = drawn.to(products.device).to(products.dtype) / _INPUT_RANGE
    outputs = list(products)

    def multiply() -> None:
        for output in outputs:
            torch.matmul(left, right, out=output)

    return _Batch(multiply, count * 2 * side**3 / 1e12)


def _additions(sizes: _Sizes, device: Device) -> _Batch:
    """Two arrays are read and one is written. All three count, as in the published floors.

    A copy would not do: that is cudaMemcpy, which stays far under what fast memory can give.
    """
    arrays = torch.empty(3, sizes.memory_bytes, dtype=torch.uint8, device=device).random_()
    left, right, total = arrays.view(torch.int32)

    def add() -> None:
        for _sum in range(sizes.batch):
            torch.add(left, right, out=total)

    return _Batch(add, sizes.batch * arrays.numel() / 1e9)


def _copies(sizes: _Sizes, device: Device) -> dict[Test, _Batch]:
    on_device = torch.empty(sizes.copy_bytes, dtype=torch.uint8, device=device).random_()
    on_host = torch.zeros(sizes.copy_bytes, dtype=torch.uint8, pin_memory=device == "cuda")
    return {
        "to_host_gbs": _copying(on_device, on_host, sizes.batch),
        "to_gpu_gbs": _copying(on_host, on_device, sizes.batch),
    }


def _copying(source: torch.Tensor, target: torch.Tensor, count: int) -> _Batch:
    def copy() -> None:
        for _copy in range(count):
            target.copy_(source, non_blocking=True)

    return _Batch(copy, count * len(source) / 1e9)
