"""What terminals and launchers do to a log, for tests that none of it changes an answer."""

import random
import re

PREFIXES = {
    "kubectl --prefix": "[pod/test-eval-step-3/node] ",
    "kubectl --timestamps": "2026-03-01T10:00:00.123456789Z ",
    "kubectl with both": "[pod/train-0/node] 2026-03-01T10:00:00.123456789Z ",
    "container runtime": "2026-03-01T10:00:00.123456789+01:00 stderr F ",
    "journalctl": "Mar  1 10:00:00 gpu-7 torchrun[4242]: ",
    "journalctl short-iso": "2026-03-01T10:00:00+0000 gpu-7 python3[4242]: ",
    "journalctl short-precise": "Mar 01 10:00:00.123456 gpu-7.example.com train.sh[4242]: ",
    "journalctl short-full": "Sun 2026-03-01 10:00:00 UTC gpu-7 bash[4242]: ",
    "journalctl short-monotonic": "[  512.123456] gpu-7 bash[4242]: ",
    "srun": " 3: ",
    "srun, wide": "127: ",
    "Open MPI 4": "[1,3]<stdout>:",
    "Open MPI 5": "[prterun-gpu-7-4242@1,3]<stderr>: ",
    "Open MPI with times": "Sun Mar  1 10:00:00 2026[1,3]<stdout>:",
    "MPICH": "[3] ",
    "torchrun --tee": "[default3]:",
    "pdsh": "gpu-7: ",
    "Ray": "(RayTrainWorker pid=4242, ip=192.0.2.7) ",
    "mpirun in a pod": "[pod/launcher/mpi] [1,3]<stdout>:",
}
_COLOURS = ("\x1b[31m", "\x1b[0m", "\x1b[1;32m", "\x1b[38;2;180;60;0m", "\x1b[K", "\x1b(B\x1b[m")


def decorated(text, seed):
    """Yields the name of each decoration, and the text with it."""
    chance = random.Random(seed)
    yield "colours", coloured(text, chance)
    yield "CRLF", text.replace("\n", "\r\n")
    yield "a terminal's CRLF, twice", text.replace("\n", "\r\r\n")
    yield "leading CR", prefixed(text, "\r")
    yield "byte order mark", "\ufeff" + text
    yield "no-break spaces", text.replace(" ", "\xa0")
    for name, prefix in PREFIXES.items():
        yield name, prefixed(text, prefix)
    name, prefix = chance.choice(sorted(PREFIXES.items()))
    everything = prefixed(coloured(text, chance), f"\x1b[36m{prefix}\x1b[0m")
    yield f"{name} with colours and CRLF", everything.replace("\n", "\r\n")


def prefixed(text, prefix):
    return "\n".join(prefix + line for line in text.split("\n"))


def coloured(text, chance):
    def colour(word):
        if chance.random() < 0.5:
            return word[0]
        return chance.choice(_COLOURS) + word[0] + chance.choice(_COLOURS)

    return re.sub(r"\S+", colour, text)


def assert_same_however_decorated(read, text, seed=0):
    plain = read(text)
    for name, variant in decorated(text, seed):
        assert read(variant) == plain, name
        assert read(variant.split("\n")) == plain, f"{name}, as a list of lines"
