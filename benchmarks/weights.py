"""Converting float32 weights to float16 device layouts, against the same job in plain NumPy."""

import time

import harness
import numpy as np

from mspy.device import to_device

BERT = [(768, 768)] * 48 + [(768, 3072), (3072, 768)] * 12
FILTERS = [(512, 512, 3, 3), (2048, 512, 1, 1), (512, 2048, 1, 1)] * 3
ROUNDS = 3


def misaligned(shapes):
    """Read-only weights at an odd address, as they lie in a mapped model file."""
    values = np.random.default_rng(0).standard_normal(max(map(np.prod, shapes)), np.float32)
    data = b"\0" + values.tobytes()
    return [
        np.frombuffer(
            bytes(memoryview(data)[: 1 + 4 * np.prod(shape)]), np.float32, offset=1
        ).reshape(shape)
        for shape in shapes
    ]


def numpy_nz(weight):
    rows, columns = weight.shape
    tiles = weight.reshape(rows // 16, 16, columns // 16, 16).transpose(2, 0, 1, 3)
    return tiles.astype(np.float16, order="C")


def numpy_fractal_z(weight):
    n, c, h, w = weight.shape
    tiles = weight.reshape(n // 16, 16, c // 16, 16, h * w).transpose(2, 4, 0, 1, 3)
    return tiles.astype(np.float16, order="C").reshape(-1, n // 16, 16, 16)


def seconds(convert, weights):
    start = time.perf_counter()
    results = [convert(weight) for weight in weights]
    return time.perf_counter() - start, results


def measure(label, weights, format, peer):
    ours, theirs = [], []
    for _ in range(ROUNDS):
        taken, results = seconds(lambda w: to_device(w, format, dtype="float16"), weights)
        ours.append(taken)
        taken, expected = seconds(peer, weights)
        theirs.append(taken)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.view(np.uint16), wanted.view(np.uint16))
    millions = sum(weight.size for weight in weights) / 1e6
    return [label, format, f"{millions:.0f}M", f"{min(ours):.3f}", f"{min(theirs):.3f}"]


def main():
    print(harness.machine())
    matrices, filters = misaligned(BERT), misaligned(FILTERS)
    rows = [
        measure("BERT-base's matrix shapes", matrices, "FRACTAL_NZ", numpy_nz),
        measure("The same, transposed", [matrix.T for matrix in matrices], "FRACTAL_NZ", numpy_nz),
        measure("ResNet-50's widest filter shapes", filters, "FRACTAL_Z", numpy_fractal_z),
    ]
    harness.print_table(["Weights", "Format", "Values", "mspy, s", "NumPy, s"], rows)


if __name__ == "__main__":
    main()
