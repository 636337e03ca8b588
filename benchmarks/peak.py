"""The CPU's peak rate in float32, measured by peak.c. Needs a C compiler."""

import ctypes
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def peak_flops(threads):
    """Operations per second on all the threads together: the best of several short tries."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), f"{folder}/peak.so"
        flags = "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        loop = ctypes.CDLL(library).multiply_add
    loop.argtypes, loop.restype = [ctypes.c_long, ctypes.c_float], ctypes.c_double

    def rate(pool):
        started = time.perf_counter()
        operations = sum(pool.map(loop, [20_000_000] * threads, [0.5] * threads))
        return operations / (time.perf_counter() - started)

    with ThreadPoolExecutor(threads) as pool:
        return max(rate(pool) for _ in range(7))
