"""vmap beside JAX's `jit(vmap(f))`, MindSpore's vmap, and NumPy code that is written batched.

    python benchmarks/vmap.py [--jax PYTHON] [--mindspore PYTHON]

Each contender runs in a process of its own, under the interpreter that has it. A first call is
timed after the imports and after the peer has started its backend. Peers get their own arrays, so
that no conversion is timed. Steady calls alternate with NumPy's in the same process.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import numpy as np
from harness import interleaved, machine, print_table


def mlp(xp, x, w1, b1, w2, b2, w3, b3):
    hidden = xp.maximum(xp.matmul(x, w1) + b1, 0.0)
    hidden = xp.maximum(xp.matmul(hidden, w2) + b2, 0.0)
    return xp.matmul(hidden, w3) + b3


def matmul(xp, a, b):
    return xp.matmul(a, b)


def chain(xp, x, y):
    return xp.tanh(x * y + 1.0) * xp.exp(-x) + y


# Thanks to broadcasting, the same lines on whole batches are the batched NumPy code.
LAYERS = [(784, 512), (512,), (512, 512), (512,), (512, 10), (10,)]
CASES = {
    "MLP 784-512-512-10, batch 256": (mlp, [(256, 784), *LAYERS], (0, *[None] * 6)),
    "Matmul 64 x 64, batch 256": (matmul, [(256, 64, 64)] * 2, (0, 0)),
    "Elementwise chain of 4096, batch 256": (chain, [(256, 4096)] * 2, (0, 0)),
}


def with_mspy(fn, axes, arrays):
    from mspy import vmap

    mapped = vmap(lambda *xs: fn(np, *xs), axes)
    return lambda: mapped(*arrays)


def with_jax(fn, axes, arrays):
    import jax

    given = jax.block_until_ready(list(map(jax.numpy.asarray, arrays)))
    jax.jit(lambda x: x + 1)(np.float32(0)).block_until_ready()
    mapped = jax.jit(jax.vmap(lambda *xs: fn(jax.numpy, *xs), axes))
    return lambda: mapped(*given).block_until_ready()


def with_mindspore(fn, axes, arrays):
    import mindspore
    from mindspore import ops

    def on_mlp(x, w1, b1, w2, b2, w3, b3):
        return fn(ops, x, w1, b1, w2, b2, w3, b3)

    def on_pair(a, b):
        return fn(ops, a, b)

    given = list(map(mindspore.Tensor, arrays))
    ops.neg(given[0]).asnumpy()
    mapped = mindspore.vmap(on_pair if len(arrays) == 2 else on_mlp, axes)
    return lambda: mapped(*given).asnumpy()


CONTENDERS = {"mspy": with_mspy, "JAX": with_jax, "MindSpore": with_mindspore}


def measure(contender, case):
    """Seconds of the first call, of a steady one, and of NumPy's."""
    fn, shapes, axes = CASES[case]
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) / 16 for shape in shapes]
    call = CONTENDERS[contender](fn, axes, arrays)
    started = time.perf_counter()
    result = call()
    first = time.perf_counter() - started
    np.testing.assert_allclose(result, fn(np, *arrays), rtol=1e-3, atol=1e-4)
    rounds = 5 if contender == "MindSpore" else 100
    if contender == "mspy":
        return [
            first,
            *interleaved({"ours": call, "numpy": lambda: fn(np, *arrays)}, rounds).values(),
        ]
    # Alone, as BLAS's threads spin for a while after each product and would hold a peer back.
    return [first, interleaved({"theirs": call}, rounds)["theirs"], 0]


def in_processes(python, contender, case, count):
    line = [python, __file__, "--measure", contender, case]
    runs = [subprocess.run(line, capture_output=True, text=True) for _ in range(count)]
    if failed := next((run for run in runs if run.returncode), None):
        sys.exit(f"{contender} failed:\n{failed.stderr}")
    figures = (json.loads(run.stdout.splitlines()[-1]) for run in runs)
    return [1000 * statistics.median(each) for each in zip(*figures, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jax", metavar="PYTHON", help="an interpreter that has JAX")
    parser.add_argument("--mindspore", metavar="PYTHON", help="one that has MindSpore")
    parser.add_argument("--processes", type=int, default=5, help="how many to take the median of")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(measure(*options.measure)))
    steady, first = [], []
    for case in CASES:
        start, ours, numpy = in_processes(sys.executable, "mspy", case, options.processes)
        jax = options.jax and in_processes(options.jax, "JAX", case, options.processes)
        spore = options.mindspore and in_processes(options.mindspore, "MindSpore", case, 1)
        peers = [[f"{peer[at]:.2f}" if peer else "" for peer in (jax, spore)] for at in (0, 1)]
        steady.append([case, f"{ours:.2f}", f"{numpy:.2f}", *peers[1], f"{ours / numpy:.2f}"])
        first.append([case, f"{start:.2f}", *peers[0], f"{jax[0] / start:.1f}" if jax else ""])
    print(machine())
    print_table(
        ["Steady call, ms", "mspy", "Batched NumPy", "JAX", "MindSpore", "mspy / NumPy"], steady
    )
    return print_table(["First call, ms", "mspy", "JAX", "MindSpore", "JAX / mspy"], first)


if __name__ == "__main__":
    main()
