"""The emulator's speed beside onnxruntime and NumPy's sgemm: emulator.py [PART_OR_MODEL...]

The parts are `models`, `families`, `cube`, `moves` and `batch`. Models come from $MSPY_CORPUS/onnx
(make_corpus.py), and those of other families from $MSPY_CORPUS/extra (make_families.py), if it
exists. `models` also draws docs/emulator-speed.svg. Needs onnxruntime, threadpoolctl and
matplotlib.
"""

import argparse
import os
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
from harness import ONNX_MODELS, corpus, geometric_mean, machine, print_table
from threadpoolctl import ThreadpoolController

import mspy
from mspy.device import to_device
from mspy.emulator import instruction_sets
from mspy.emulator.single import kernel_executable
from mspy.tbe import kernel_json

THREADS = 2
CHART = Path(__file__).parents[1] / "docs" / "emulator-speed.svg"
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

# The operator, its attributes, the input's shape and format, and the output's.
MOVES = [
    ("TransData", {}, (1500, 1536), "DefaultFormat", (1500, 1536), "FRACTAL_NZ"),
    ("TransData", {}, (1500, 1536), "FRACTAL_NZ", (1500, 1536), "DefaultFormat"),
    ("TransData", {}, (2, 256, 56, 56), "NCHW", (2, 256, 56, 56), "NC1HWC0"),
    ("TransData", {}, (2, 256, 56, 56), "NC1HWC0", (2, 256, 56, 56), "NCHW"),
    ("Transpose", {"perm": [1, 0]}, (1500, 1536), "DefaultFormat", (1536, 1500), "DefaultFormat"),
    (
        "Transpose",
        {"perm": [1, 0, 2]},
        (1500, 24, 64),
        "DefaultFormat",
        (24, 1500, 64),
        "DefaultFormat",
    ),
]


def wait_for_idle_threads():
    """onnxruntime's and OpenBLAS's workers spin after a call, which would slow the next side."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def in_turns(calls, rounds, seconds):
    """Each call's time: the mean over its turns of each turn's median.

    A shared host's cores have a fast and a slow pace, and one median of all the calls could fall on
    either. Each turn begins with an untimed call. A call that returns a float has timed itself.
    """
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, medians in zip(calls, times, strict=True):
            wait_for_idle_threads()
            call()
            taken, deadline = [], time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                result = call()
                taken.append(result if type(result) is float else time.perf_counter() - start)
            medians.append(statistics.median(taken))
    return [statistics.fmean(medians) for medians in times]


def compiled(name, batch=1):
    given = np.load(corpus(f"{name}.inputs.npz"))
    inputs = {key: np.concatenate([x] * batch) if batch > 1 else x for key, x in given.items()}
    shapes = {key: array.shape for key, array in inputs.items()}
    return mspy.compile(mspy.load(corpus(f"{name}.onnx")), input_shape=shapes), inputs


def time_model(name, seconds):
    """The emulator's seconds, onnxruntime's, and the distance between their results."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    program, inputs = compiled(name)
    session = ort.InferenceSession(corpus(f"{name}.onnx"), options)
    calls = partial(program.run, inputs, threads=THREADS), partial(session.run, None, inputs)
    emulated, exact = next(iter(calls[0]().values())), calls[1]()[0]
    exact = exact.astype(np.float64)
    distance = np.linalg.norm(emulated - exact) / np.linalg.norm(exact)
    return *in_turns(calls, rounds=7, seconds=seconds), distance


def time_models(names, folder="onnx", seconds=0.15):
    results = {name: time_model(f"{folder}/{name}", seconds) for name in names}
    ratios = {name: ours / theirs for name, (ours, theirs, _) in results.items()}
    rows = [
        (name, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f}", f"{ratios[name]:.2f}", f"{distance:.2g}")
        for name, (ours, theirs, distance) in results.items()
    ]
    rows.append(("Geometric mean", "", "", f"{geometric_mean(ratios.values()):.2f}", ""))
    print_table(["Model", "mspy, ms", "onnxruntime, ms", "Ratio", "Relative distance"], rows)
    return ratios


def time_families():
    folder = corpus("") / "extra"
    names = sorted(path.name.removesuffix(".inputs.npz") for path in folder.glob("*.inputs.npz"))
    if names := [name for name in names if (folder / f"{name}.onnx").exists()]:
        time_models(names, "extra", seconds=0.03)


def kernel_seconds(executable, inputs, threads):
    """By the runtime's clock: a model pays for the Python around a run once, not per kernel."""
    return executable.profile(inputs, threads)[1][0].seconds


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
        sides = partial(kernel_seconds, executable, inputs), partial(sgemm, *matrices)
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


def move_row(op, attrs, shape, format, result_shape, result_format):
    x, y = port(shape, format), port(result_shape, result_format)
    if op == "TransData":
        attrs = {"src_format": format, "dst_format": result_format}
    executable = kernel_executable(
        kernel_json({"op": op, "attrs": attrs, "inputs": [x], "outputs": [y]})
    )
    data = np.ones(executable.manifest.inputs[0].shape, np.float16)
    calls = partial(kernel_seconds, executable, [data], 1), partial(np.copyto, data.copy(), data)
    ours, theirs = (
        2e-9 * data.nbytes / seconds for seconds in in_turns(calls, rounds=5, seconds=0.02)
    )
    label = f"{op} of {list(shape)}, {attrs.get('perm') or f'{format} to {result_format}'}"
    return label, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"


def time_moves():
    header = ["Move, on 1 thread", "mspy, GB/s", "memcpy, GB/s", "Ratio"]
    print_table(header, (move_row(*move) for move in MOVES))


def batch_row(name):
    pairs = compiled(f"onnx/{name}"), compiled(f"onnx/{name}", batch=10)
    calls = [partial(program.run, inputs, threads=THREADS) for program, inputs in pairs]
    one, ten = in_turns(calls, rounds=5, seconds=0.2)
    small, large = (program.executable().manifest.arena_bytes / 1e6 for program, _ in pairs)
    figures = 1e3 * one, 1e3 * ten, ten / one, small, large, large / small
    return name, *(f"{figure:.1f}" for figure in figures)


def time_batches():
    header = ["Model", "Batch 1, ms", "Batch 10, ms", "Ratio", "Arena at 1, MB", "At 10", "Ratio"]
    print_table(header, map(batch_row, BATCHED))


def draw(ratios, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.35 * len(ratios) + 1), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Time of mspy's float16 run over onnxruntime's float32, on {THREADS} threads")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mspy"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    others = {
        "families": time_families,
        "cube": time_cube,
        "moves": time_moves,
        "batch": time_batches,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["models", *others])
    parser.add_argument("--chart", type=Path, default=CHART, help="an SVG or PNG file to draw in")
    args = parser.parse_args()
    isa = os.environ.get("MSPY_ISA", instruction_sets()[0])
    print(f"{machine()}, {isa}, onnxruntime {ort.__version__}, NumPy {np.__version__}")
    for part in args.parts:
        if part == "models":
            draw(time_models(MODELS), args.chart)
        elif part in others:
            others[part]()
        else:
            time_models([part])


if __name__ == "__main__":
    main()
