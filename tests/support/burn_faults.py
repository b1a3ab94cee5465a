"""Makes a burn's CPU faulty. Each text is a sitecustomize.py for the host's PYTHONPATH."""

from string import Template

# It waits for the burn's own import of PyTorch, so other programs on the host start as ever.
_WRAPPER = Template("""
import os, signal, sys, time

def faulty(matmul):
    calls = 0
    def multiply(left, right, *, out):
        nonlocal calls
        calls += 1
        began = time.thread_time()
        matmul(left, right, out=out)
        $fault
    return multiply

def flip_one_bit(product):
    product.view(sys.modules["torch"].int32)[3, 5] ^= 1

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

class Finder:
    def find_spec(self, name, path, target=None):
        if name == "gpufleet_bundle._burn.work":
            import torch
            torch.matmul = faulty(torch.matmul)

sys.meta_path.insert(0, Finder())
""")


def after_each_product(fault: str) -> str:
    """`fault` is one line. It sees `out`, the product, and `calls`, which counts from 1."""
    return _WRAPPER.substitute(fault=fault)


ONE_BIT = after_each_product("flip_one_bit(out)")
ONE_BIT_ONCE = after_each_product("if calls == 20: flip_one_bit(out)")
THIRD_SLOWER = after_each_product("spin((time.thread_time() - began) * 0.6)")
