"""Endless logs of healthy jobs, in the formats of several frameworks and of NCCL."""

import random
from collections.abc import Callable, Iterator
from itertools import count
from string import ascii_lowercase
from uuid import UUID

Log = Callable[[random.Random], Iterator[str]]

_WARNINGS = (
    "/opt/venv/lib/python3.11/site-packages/torch/utils/checkpoint.py:{n}: FutureWarning: "
    "`torch.cuda.amp.autocast(args...)` is deprecated.\n  warnings.warn(\n",
    "[rank3]:[W301 10:00:00.{n} ProcessGroupNCCL.cpp:4115] using GPU 3 to perform barrier\n",
    "WARNING:urllib3.connectionpool:Retrying after {n} ms: Connection reset by peer\n",
)


def text_of(log: Log, size: int, seed: int = 0) -> str:
    """Whole lines, of at least `size` characters together."""
    pieces = []
    for piece in log(random.Random(seed)):
        pieces.append(piece)
        size -= len(piece)
        if size <= 0:
            break
    return "".join(pieces)


def _warning(rng: random.Random) -> str:
    if rng.random() < 0.01:
        return rng.choice(_WARNINGS).format(n=rng.randrange(2000))
    return ""


def _clock(seconds: int) -> str:
    return f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _bar(rng: random.Random, done: int, total: int, details: str = "") -> str:
    eighths = 80 * done // total
    drawn = "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()
    times = f"{_clock(done // 4)}<{_clock((total - done) // 4)}"
    rate = f"{rng.uniform(3, 5):5.2f}it/s" if done else "?it/s"
    return f"{100 * done // total:3}%|{drawn:10}| {done}/{total} [{times}, {rate}{details}]"


def ranks(rng: random.Random) -> Iterator[str]:
    """A plain loop, in which each of 16 ranks logs every step."""
    for step in count(1):
        for rank in rng.sample(range(16), 16):
            yield (
                f"[rank{rank}]: 2026-03-01 {_clock(step)} INFO step {step} "
                f"loss {rng.uniform(1, 12):.4f} lr {rng.random() / 1e3:.2e} "
                f"tokens/s {rng.randrange(8000, 12000)}\n{_warning(rng)}"
            )


def megatron(rng: random.Random) -> Iterator[str]:
    for step in count(1):
        yield (
            f"63:  [2026-03-01 {_clock(step)}] iteration {step:8}/ 9000000 | consumed samples: "
            f"{step * 512:12} | elapsed time per iteration (ms): {rng.uniform(900, 1100):.1f} | "
            f"learning rate: {rng.random() / 1e3:.6E} | global batch size:   512 | lm loss: "
            f"{rng.uniform(1, 12):.6E} | loss scale: 1.0 | grad norm: {rng.uniform(0, 12):.3f} | "
            f"number of skipped iterations:   0 | number of nan iterations:   0 |\n{_warning(rng)}"
        )


def torchtitan(rng: random.Random) -> Iterator[str]:
    """In colour, from a job with a name that is not ASCII."""
    for step in count(1):
        yield (
            f"[rank0]:[modèle] 2026-03-01 {_clock(step)},{rng.randrange(1000):03} - root - INFO - "
            f"\x1b[31mstep: {step:2}  \x1b[32mloss: {rng.uniform(1, 12):7.4f}  \x1b[33mmemory: "
            f"{rng.uniform(60, 70):.2f}GiB(81.20%)  \x1b[34mtps: {rng.randrange(8000, 12000):,}  "
            f"\x1b[35mmfu: {rng.uniform(30, 45):.2f}%\x1b[39m\n{_warning(rng)}"
        )


def trainer(rng: random.Random, total: int = 9_000_000, evaluation: int = 20_000) -> Iterator[str]:
    """Hugging Face's: a bar without a label, a loss every ten steps, and evaluations."""
    for step in count():
        yield f"\r{_bar(rng, step % (total + 1), total)}"
        if step % 10 == 9:
            yield (
                f"\r{' ' * 60}\r{{'loss': {round(rng.uniform(1, 3), 4)}, 'grad_norm': "
                f"{rng.uniform(0, 3)}, 'learning_rate': {rng.random() / 1e4}, "
                f"'epoch': {round(step / total, 2)}}}\n{_warning(rng)}"
            )
        if step % evaluation == evaluation - 1:
            for done in range(51):
                yield f"\n\r{_bar(rng, done, 50)}\x1b[A"


def lightning(rng: random.Random, total: int = 50_000) -> Iterator[str]:
    """A bar for each epoch, and hardly a newline."""
    for epoch in count():
        for done in range(total + 1):
            details = f", v_num=3, train_loss={rng.uniform(0, 3):.3f}"
            yield f"\rEpoch {epoch}: {_bar(rng, done, total, details)}{_warning(rng)}"


def epochs(rng: random.Random, total: int = 50_000) -> Iterator[str]:
    """As torchvision's and timm's scripts count."""
    for epoch in count():
        for done in range(total):
            yield (
                f"Epoch: [{epoch}]  [{done:5}/{total}]  eta: {_clock(total - done)}  lr: 0.1  "
                f"img/s: {rng.uniform(900, 1100)}  loss: {rng.uniform(1, 7):.4f} (3.1416)  "
                f"time: {rng.random():.4f}  max mem: 20133\n{_warning(rng)}"
            )


def unlike(rng: random.Random) -> Iterator[str]:
    """No two lines have one shape: each step names its shard, and some quote their sample."""
    words = ["".join(rng.choices(ascii_lowercase, k=rng.randint(2, 9))) for _ in range(2000)]
    words += ["the", "of", "memory", "file", "error", "device", "connect", "gpu"] * 20
    for step in count(1):
        yield (
            f"2026-03-01 {_clock(step)} INFO step {step} loss {rng.uniform(1, 12)} on cuda:0 "
            f"file shard-{rng.getrandbits(64):016x}.tar id {UUID(int=rng.getrandbits(128))}\n"
            f"{_warning(rng)}"
        )
        if step % 4 == 0:
            yield f"sample: {' '.join(rng.choices(words, k=20))}.\n"


def _process(rng: random.Random) -> str:
    host = rng.randrange(256)
    gpu = rng.randrange(8)
    process = 9000 + 37 * host + gpu
    return f"gpu-{host}:{process}:{process + 211} [{gpu}] NCCL"


def _channel(rng: random.Random, network: str) -> str:
    rank = rng.randrange(2048)
    peers = f"{rank}[{rank % 8}] -> {rng.randrange(2048)}[{rng.randrange(8)}]"
    head = f"{_process(rng)} INFO Channel {rng.randrange(32):02}/0 : {peers}"
    if rng.random() < 0.5:
        return f"{head} via P2P/CUMEM\n"
    return f"{head} [{rng.choice(('send', 'receive'))}] via NET/{network.format(rank % 8)}\n"


def channels(rng: random.Random, network: str = "IB/{}/GDRDMA") -> Iterator[str]:
    """NCCL_DEBUG_SUBSYS=INIT,NET on 256 hosts."""
    while True:
        for _ in range(50):
            yield _channel(rng, network)
        yield f"{_process(rng)} INFO comm {rng.getrandbits(47):#x} nranks 2048 - Init COMPLETE\n"
        if rng.random() < 0.1:
            yield f"{_process(rng)} WARN NET/IB : Got async event : client reregistration\n"


def sockets(rng: random.Random) -> Iterator[str]:
    """The same after a fall back to TCP, for which the verdict names the hosts."""
    return channels(rng, "Socket/{}")


def collectives(rng: random.Random) -> Iterator[str]:
    """NCCL_DEBUG_SUBSYS=ALL: the channels, and then a line for each collective."""
    for _ in range(5000):
        yield _channel(rng, "IB/{}/GDRDMA")
    for operation in count():
        yield (
            f"{_process(rng)} INFO {rng.choice(('AllReduce', 'AllGather', 'ReduceScatter'))}: "
            f"opCount {operation:x} sendbuff {rng.getrandbits(47):#x} recvbuff "
            f"{rng.getrandbits(47):#x} count {rng.randrange(1 << 24)} datatype 7 op 0 root 0 "
            f"comm 0x55d0c8a3e2f0 [nranks=2048] stream 0x55d0c7b1a9c0\n"
        )
        if operation % 5 == 0:
            yield f"{_process(rng)} TRACE {rng.random():f} ncclEnqueueCheck:1312 nChannels 16\n"


TRAINING: tuple[Log, ...] = (ranks, megatron, torchtitan, trainer, lightning, epochs, unlike)
NCCL: tuple[Log, ...] = (channels, sockets, collectives)
