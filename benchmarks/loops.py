"""The folding loops beside NumPy on 10 million elements, and their cost per call on three.

python benchmarks/loops.py [DTYPE ...]
"""

import sys
import timeit

import numpy as np
from harness import geometric_mean, interleaved, machine, print_table

from mspy import loops
from mspy.ir.dtypes import dtype_named

SHAPE = (3125, 3200)


def cases(dtype, shape):
    """For each loop, its call and NumPy's."""
    rng = np.random.default_rng(0)
    a, b = ((rng.random(shape, np.float32) * 4 + 1).astype(dtype) for _ in range(2))
    mask, rows = a < b, rng.integers(shape[0], size=shape[0])
    other = np.float16 if dtype == np.float32 else np.float32
    table = {
        "add": (lambda: loops.binary("add", a, b), lambda: a + b),
        "mul by a row": (lambda: loops.binary("mul", a, b[0]), lambda: a * b[0]),
        "less": (lambda: loops.compare("less", a, b), lambda: a < b),
        "where": (lambda: loops.where(mask, a, b), lambda: np.where(mask, a, b)),
        "cast": (lambda: loops.cast(a, other), lambda: a.astype(other)),
        "gather": (lambda: loops.gather(a, rows, 0), lambda: a.take(rows, 0)),
        "concat": (lambda: loops.concat([a, b], 1), lambda: np.concatenate([a, b], 1)),
        "strided slice": (lambda: loops.copy(a[::-1, ::2]), lambda: a[::-1, ::2].copy()),
        "transpose": (lambda: loops.copy(a.T), lambda: a.T.copy()),
        "sum of rows": (lambda: loops.reduce("sum", a, [1], False), lambda: a.sum(1, dtype)),
        "sum of columns": (lambda: loops.reduce("sum", a, [0], False), lambda: a.sum(0, dtype)),
        "max": (lambda: loops.reduce("max", a, None, False), lambda: a.max()),
    }
    if dtype.kind != "i":
        table["sqrt"] = (lambda: loops.unary("sqrt", a), lambda: np.sqrt(a))
        table["exp"] = (lambda: loops.unary("exp", a), lambda: np.exp(a))
    return table


def speedup(ours, peer):
    seconds = interleaved({"mspy": ours, "numpy": peer}, rounds=5)
    return seconds["numpy"] / seconds["mspy"]


def main():
    names = sys.argv[1:] or ["float32", "float16", "bfloat16", "float64", "int32", "int64"]
    columns = [
        {loop: speedup(*pair) for loop, pair in cases(dtype_named(name), SHAPE).items()}
        for name in names
    ]
    rows = []
    for loop, (ours, _) in cases(np.dtype(np.float32), (1, 3)).items():
        microseconds = min(timeit.repeat(ours, number=1000, repeat=5)) * 1e3
        ratios = (f"{column[loop]:.1f}" if loop in column else "" for column in columns)
        rows.append([loop, *ratios, f"{microseconds:.1f}"])
    rows.append(["geometric mean", *(f"{geometric_mean(c.values()):.1f}" for c in columns), ""])
    print(f"{machine()}. NumPy's time over mspy's; mspy uses every core, and NumPy one.")
    print_table(["Loop", *names, "Tiny call, µs"], rows)


if __name__ == "__main__":
    main()
