"""The emulator's speed beside its peers and NumPy's sgemm: emulator.py [PART_OR_MODEL...]

The parts are `models`, `families`, `cube`, `moves` and `batch`. Models come from $MSPY_CORPUS/onnx
(make_corpus.py) and $MSPY_CORPUS/field, and those of other families from $MSPY_CORPUS/extra
(make_families.py), if it exists. A model is named as `bert`, or with its folder as `extra/swin`.
`models` also draws docs/emulator-speed.svg. Needs the dependency group `benchmarks`.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import ONNX_MODELS, corpus, geometric_mean, machine, print_table
from peak import peak_flops
from peers import THREADS, VERSIONS, in_turns, peer_calls
from threadpoolctl import ThreadpoolController

import mspy
from mspy.device import to_device
from mspy.emulator import instruction_sets
from mspy.emulator.single import kernel_executable
from mspy.tbe import kernel_json

CHART = Path(__file__).parents[1] / "docs" / "emulator-speed.svg"
DEPLOYED = ["ppocr_det", "ppocr_rec", "detr"]
MODELS = [*ONNX_MODELS, "mobilenet_v2", "whisper_encoder", *DEPLOYED]
TINY = ["silero"]  # A run takes a fraction of a millisecond, so it stands outside the mean.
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


class Timing(NamedTuple):
    ours: float
    peers: dict[str, float]
    flops: int  # Of its products and convolutions.
    distance: float

    @property
    def ratio(self):
        return self.ours / min(self.peers.values())


def located(name):
    """A model's file and its inputs. A deployed model has several samples, and takes the first."""
    if "/" not in name:
        name = f"{'field' if name in DEPLOYED + TINY else 'onnx'}/{name}"
    if name.startswith("field/"):
        sample = min(corpus(f"{name}.samples").iterdir())
    else:
        sample = corpus(f"{name}.inputs.npz")
    return corpus(f"{name}.onnx"), dict(np.load(sample))


def compiled(name, batch=1):
    model, given = located(name)
    inputs = {key: np.concatenate([x] * batch) if batch > 1 else x for key, x in given.items()}
    shapes = {key: array.shape for key, array in inputs.items()}
    return mspy.compile(mspy.load(model), input_shape=shapes), inputs


def time_model(name, rounds, seconds):
    program, inputs = compiled(name)
    ours, peers = partial(program.run, inputs, threads=THREADS), peer_calls(*located(name))
    emulated, exact = next(iter(ours().values())), peers["onnxruntime"]()[0].astype(np.float64)
    distance = np.linalg.norm(emulated - exact) / np.linalg.norm(exact)
    flops = sum(step.flops for step in program.profile(inputs, threads=THREADS)[1])
    first, *others = in_turns([ours, *peers.values()], rounds, seconds)
    return Timing(first, dict(zip(peers, others, strict=True)), flops, distance)


def time_models(names, rounds, seconds=0.15):
    """Gives the ratios that count towards the mean."""
    peak, ratios = peak_flops(THREADS), {}
    print(f"\nBare multiply-adds reach {peak / 1e9:.0f} GFLOP/s on {THREADS} threads.")

    def row(name):
        timing = time_model(name, rounds, seconds)
        if name not in TINY:
            ratios[name] = timing.ratio
        times = (f"{1e3 * time:.4g}" for time in (timing.ours, *timing.peers.values()))
        share = timing.flops / timing.ours / peak
        return name, *times, f"{timing.ratio:.2f}", f"{share:.0%}", f"{timing.distance:.2g}"

    def rows():
        yield from (row(name) for name in names if name not in TINY)
        if len(ratios) > 1:
            yield "Geometric mean", "", "", "", f"{geometric_mean(ratios.values()):.2f}", "", ""
        yield from (row(name) for name in names if name in TINY)

    times = [f"{side}, ms" for side in ("mspy", "onnxruntime", "OpenVINO")]
    print_table(["Model", *times, "Over the faster", "Share of the peak", "Distance"], rows())
    return ratios


def time_families(rounds):
    folder = corpus("") / "extra"
    names = sorted(path.name.removesuffix(".inputs.npz") for path in folder.glob("*.inputs.npz"))
    if names := [f"extra/{name}" for name in names if (folder / f"{name}.onnx").exists()]:
        time_models(names, rounds, seconds=0.03)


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
    pairs = compiled(name), compiled(name, batch=10)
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
    axes.set_xlabel(
        f"mspy's time in float16 over the faster peer's in float32, on {THREADS} threads"
    )
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mspy"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--chart", type=Path, default=CHART, help="an SVG or PNG file to draw in")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each side has at a model")
    args = parser.parse_args()
    parts = {
        "models": lambda: draw(time_models(MODELS + TINY, args.rounds), args.chart),
        "families": partial(time_families, args.rounds),
        "cube": time_cube,
        "moves": time_moves,
        "batch": time_batches,
    }
    isa = os.environ.get("MSPY_ISA", instruction_sets()[0])
    print(f"{machine()}, {isa}, {VERSIONS}, NumPy {np.__version__}")
    if models := [name for name in args.parts if name not in parts]:
        time_models(models, args.rounds)
    for name in args.parts or parts:
        if name in parts:
            parts[name]()


if __name__ == "__main__":
    main()
