"""The emulator's speed beside onnxruntime and NumPy's sgemm: emulator.py [PART_OR_MODEL...]

The parts are `models`, `cube` and `batch`. Models come from $MSPY_CORPUS/onnx (make_corpus.py).
Needs onnxruntime and threadpoolctl, and matplotlib for the chart.
"""

import argparse
import os
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
from harness import ONNX_MODELS, corpus, corpus_inputs, geometric_mean, machine, print_table
from threadpoolctl import ThreadpoolController

import mspy
from mspy.device import to_device
from mspy.emulator import instruction_sets
from mspy.emulator.single import kernel_executable
from mspy.tbe import kernel_json

THREADS = 2
MODELS = [*ONNX_MODELS, "mobilenet_v2", "whisper_encoder"]
BATCHED = ["resnet50", "minilm"]
# BERT-base on 128 tokens: batch, M, K, N.
PRODUCTS = [
    (1, 128, 768, 768),
    (1, 128, 768, 3072),
    (1, 128, 3072, 768),
    (12, 128, 64, 128),
    (12, 128, 128, 64),
]
# ResNet-50's bottlenecks: the image's side, input channels, output channels, the filter's side.
CONVOLUTIONS = [
    shape
    for side, width in [(56, 64), (28, 128), (14, 256), (7, 512)]
    for shape in [(side, 4 * width, width, 1), (side, width, width, 3), (side, width, 4 * width, 1)]
]


def wait_for_idle_threads():
    """onnxruntime's and OpenBLAS's workers spin after a call, which would slow the next side."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def in_turns(calls, rounds, seconds):
    """Each call's median time. They take turns, and each turn begins with an untimed call."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            wait_for_idle_threads()
            call()
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                call()
                taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def compiled(name, batch=1):
    inputs = {key: np.concatenate([array] * batch) for key, array in corpus_inputs(name).items()}
    shapes = {key: array.shape for key, array in inputs.items()}
    return mspy.compile(mspy.load(corpus(f"onnx/{name}.onnx")), input_shape=shapes), inputs


def time_model(name):
    """The emulator's seconds, onnxruntime's, and the distance between their results."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    program, inputs = compiled(name)
    session = ort.InferenceSession(corpus(f"onnx/{name}.onnx"), options)
    calls = partial(program.run, inputs, threads=THREADS), partial(session.run, None, inputs)
    emulated, exact = next(iter(calls[0]().values())), calls[1]()[0]
    distance = np.linalg.norm(emulated - exact) / np.linalg.norm(exact)
    return *in_turns(calls, rounds=7, seconds=0.15), distance


def time_models(names):
    results = {name: time_model(name) for name in names}
    ratios = {name: ours / theirs for name, (ours, theirs, _) in results.items()}
    rows = [
        (name, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f}", f"{ratios[name]:.2f}", f"{distance:.2g}")
        for name, (ours, theirs, distance) in results.items()
    ]
    rows.append(("Geometric mean", "", "", f"{geometric_mean(ratios.values()):.2f}", ""))
    print_table(["Model", "mspy, ms", "onnxruntime, ms", "Ratio", "Relative distance"], rows)
    return ratios


def port(shape, format):
    return {"shape": list(shape), "dtype": "float16", "format": format}


def cube_cases():
    """Each kernel, and the shapes of the float32 matrices that take as many multiplications."""
    for batch, m, k, n in PRODUCTS:
        a, b, y = (port((batch, *shape), "FRACTAL_NZ") for shape in [(m, k), (k, n), (m, n)])
        attrs = {"transpose_x1": False, "transpose_x2": False}
        kernel = {"op": "BatchMatMul", "attrs": attrs, "inputs": [a, b], "outputs": [y]}
        yield f"BERT {batch} x {m} x {k} x {n}", kernel, (batch, m, k, n)
    for side, inputs, outputs, taps in CONVOLUTIONS:
        x, y = (port((1, channels, side, side), "NC1HWC0") for channels in (inputs, outputs))
        weight = port((outputs, inputs, taps, taps), "FRACTAL_Z")
        attrs = {"stride": [1] * 4, "dilation": [1] * 4, "pad_list": [taps // 2] * 4}
        kernel = {"op": "Conv2D", "attrs": attrs, "inputs": [x, weight], "outputs": [y]}
        label = f"ResNet-50 {taps} x {taps}, {inputs} to {outputs} at {side} x {side}"
        yield label, kernel, (1, side * side, inputs * taps * taps, outputs)


def cube_rows():
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    (blas,) = ThreadpoolController().select(user_api="blas").lib_controllers

    def sgemm(a, b, y, threads):
        blas.set_num_threads(threads)
        np.matmul(a, b, out=y)

    for label, kernel, (batch, m, k, n) in cube_cases():
        executable = kernel_executable(kernel_json(kernel))
        inputs = [to_device(normal(x["shape"]), x["format"], dtype="f2") for x in kernel["inputs"]]
        matrices = normal((batch, m, k)), normal((batch, k, n)), normal((batch, m, n))
        sides = partial(executable.run, inputs), partial(sgemm, *matrices)
        calls = [partial(side, threads) for threads in (1, THREADS) for side in sides]
        times = in_turns(calls, rounds=9, seconds=0.015)
        rates = [2e-9 * batch * m * k * n / seconds for seconds in times]
        ratios = rates[0] / rates[1], rates[2] / rates[3], rates[2] / rates[0]
        yield label, *(f"{rate:.0f}" for rate in rates), *(f"{ratio:.2f}" for ratio in ratios)


def time_cube():
    counts = 1, THREADS
    rates = [f"{side} on {threads}, GFLOP/s" for threads in counts for side in ("Cube", "sgemm")]
    ratios = [f"Cube over sgemm on {threads}" for threads in counts]
    print_table(["Shape", *rates, *ratios, f"Cube on {THREADS} over 1"], cube_rows())


def batch_row(name):
    pairs = compiled(name), compiled(name, batch=10)
    calls = [partial(program.run, inputs, threads=THREADS) for program, inputs in pairs]
    one, ten = in_turns(calls, rounds=5, seconds=0.3)
    small, large = (program.executable().manifest.arena_bytes / 1e6 for program, _ in pairs)
    figures = 1e3 * one, 1e3 * ten, ten / one, small, large, large / small
    return name, *(f"{figure:.1f}" for figure in figures)


def time_batches():
    header = ["Model", "Batch 1, ms", "Batch 10, ms", "Ratio", "Arena at 1, MB", "At 10", "Ratio"]
    print_table(header, map(batch_row, BATCHED))


def draw(ratios, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.35 * len(ratios) + 1), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Time of mspy's float16 run over onnxruntime's float32, on {THREADS} threads")
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["models", "cube", "batch"])
    parser.add_argument(
        "--chart", type=Path, help="draw the models' ratios in this SVG or PNG file"
    )
    args = parser.parse_args()
    names = [part for part in args.parts if part not in ("models", "cube", "batch")]
    isa = os.environ.get("MSPY_ISA", instruction_sets()[0])
    print(f"{machine()}, {isa}, onnxruntime {ort.__version__}, NumPy {np.__version__}")
    if names or "models" in args.parts:
        ratios = time_models(names or MODELS)
        if args.chart:
            draw(ratios, args.chart)
    if "cube" in args.parts:
        time_cube()
    if "batch" in args.parts:
        time_batches()


if __name__ == "__main__":
    main()
