"""`mspy simplify` on generated models: a very long one, and a very large one.

python benchmarks/simplify_scale.py [chain] [weights]

`weights` needs 16 GB of room in the temporary folder, and Linux.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from harness import MSPY, interleaved, machine, print_table, whole_process
from long_graphs import chain, model_of
from onnx import TensorProto, helper, numpy_helper
from onnx_runs import run

LOAD_AND_INFER = "import sys, onnx; onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]))"
WIDTH, LAYERS = 8192, 19  # Each layer's weight has 268 MB.


def measure_chain(folder):
    rows, seconds = [], []
    for length in 10_000, 100_000:
        given, out = folder / f"chain{length}.onnx", folder / "out.onnx"
        onnx.save(chain(length), given)
        commands = {
            "onnx": [sys.executable, "-c", LOAD_AND_INFER, given],
            "mspy": [*MSPY, "simplify", given, out],
        }
        runs = {name: partial(subprocess.check_output, line) for name, line in commands.items()}
        theirs, ours = interleaved(runs, rounds=3).values()
        seconds.append(ours)
        left = json.loads(whole_process([*commands["mspy"], "--json"]).stdout)["after"]["nodes"]
        growth = f"{ours / seconds[0]:.1f}"
        rows.append([length, left, f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.2f}", growth])
        if length == 10_000:
            feeds = [{"x": np.linspace(-1, 1, 96, dtype=np.float32).reshape(3, 4, 8)}]
            np.testing.assert_allclose(run(out, feeds), run(given, feeds), atol=1e-4)
    titles = "onnx loads and infers, s", "mspy simplify, s", "Ratio", "Against 10,000 nodes"
    print_table(["Nodes", "Left", *titles], rows)


def write_large_model(path):
    """Linear layers. Of each three weights, one is transposed, one scaled, and one only copied."""
    nodes, constants = [], [numpy_helper.from_array(np.float32(0.5), "half")]
    rng, x = np.random.default_rng(0), "x"
    block = rng.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    with path.with_suffix(".data").open("wb") as file:
        for layer in range(LAYERS):
            weight = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=block.shape)
            weight.data_location = TensorProto.EXTERNAL
            place = {
                "location": Path(file.name).name,
                "offset": file.tell(),
                "length": block.nbytes,
            }
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            np.roll(block, layer, 0).tofile(file)
            constants.append(weight)
            steps = [("MatMul", x, weight.name)]
            if layer % 3 == 0:
                steps = [("Transpose", weight.name), ("MatMul", x, f"v{len(nodes)}")]
            elif layer % 3 == 1:
                steps.append(("Mul", f"v{len(nodes)}", "half"))
            for op_type, *inputs in steps:
                nodes.append(helper.make_node(op_type, inputs, [x := f"v{len(nodes)}"]))
    onnx.save(model_of(nodes, constants, ["batch", "length", WIDTH]), path)


def peak_anonymous_bytes(command):
    """Sampled every 2 ms, since the kernel keeps a peak only with mapped files included."""
    peak, process = 0, subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) * 1024)
        time.sleep(0.002)
    if process.returncode:
        sys.exit("mspy simplify failed")
    return peak


def measure_weights(folder):
    given, out = folder / "large.onnx", folder / "simple.onnx"
    write_large_model(given)
    started = time.perf_counter()
    peak = peak_anonymous_bytes([*MSPY, "simplify", given, out])
    seconds = time.perf_counter() - started
    onnx.checker.check_model(out)
    feeds = [{"x": np.ones((1, 2, WIDTH), np.float32)}]
    (expected,), (actual,) = (run(path, feeds)[0] for path in (given, out))
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    sizes = [sum(f.stat().st_size for f in folder.glob(f"{p.stem}.*")) for p in (given, out)]
    nodes = [len(onnx.load(p, load_external_data=False).graph.node) for p in (given, out)]
    print_table(
        ["Model, GB", "Result, GB", "Nodes", "Left", "Seconds", "Anonymous memory, MB", "Error"],
        [
            [
                *(f"{n / 1e9:.2f}" for n in sizes),
                *nodes,
                f"{seconds:.0f}",
                peak // 10**6,
                f"{error:.0e}",
            ]
        ],
    )


def main():
    parts = {"chain": measure_chain, "weights": measure_weights}
    print(f"{machine()}, onnx {onnx.__version__}")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
