"""Layout selection, fusion, accuracy and compile time over the corpus.

Further models may be given as paths, each with NAME.inputs.npz and NAME.expected.npz beside it.
"""

import sys
import tempfile
from pathlib import Path

import harness
import numpy as np

import mspy
from mspy.ascend import Compiler, Target

SESSION = (
    "import sys, time, onnxruntime; start = time.perf_counter();"
    "onnxruntime.InferenceSession(sys.argv[1], providers=['CPUExecutionProvider']);"
    "print(time.perf_counter() - start)"
)


def arrays(model, kind):
    return dict(np.load(model.with_suffix(f".{kind}.npz")))


def measure(model):
    """The ratio of TransData bytes, and a row of the table."""
    graph, inputs = mspy.load(model), arrays(model, "inputs")
    names = [value.name for value in graph.inputs]
    if set(inputs) != set(names):
        inputs = dict(zip(names, inputs.values(), strict=True))
    shapes = {name: x.shape for name, x in inputs.items()}
    compiler, target = Compiler(graph, shapes), Target.of()
    program = compiler.compile(target)
    best, greedy = program.summary, compiler.compile(target, "greedy").summary
    ours, exact = (
        np.concatenate([x.ravel() for x in outputs.values()], dtype=np.float64)
        for outputs in (program.run(inputs), arrays(model, "expected"))
    )
    ratio = best.transdata_bytes / greedy.transdata_bytes
    return ratio, [
        model.name,
        f"{best.transdata_bytes / 1e6:.2f}",
        f"{greedy.transdata_bytes / 1e6:.2f}",
        f"{ratio:.3f}",
        best.kernels,
        compiler.compile(target, fuse=False).summary.kernels,
        len(best.aicpu),
        f"{np.linalg.norm(ours - exact) / np.linalg.norm(exact):.4f}",
        f"{ours @ exact / np.linalg.norm(ours) / np.linalg.norm(exact):.4f}",
    ]


def compile_time(name, rounds=3):
    model = harness.corpus(f"onnx/{name}.onnx")
    inputs = harness.corpus_inputs(name).items()
    shapes = ";".join(f"{key}:{','.join(map(str, x.shape))}" for key, x in inputs)
    ours, theirs = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            command = [*harness.MSPY, "compile", model, "-o", folder, "--input_shape", shapes]
            ours.append(harness.whole_process(command))
        theirs.append(float(harness.whole_process([sys.executable, "-c", SESSION, model]).stdout))
    seconds = np.median([usage.seconds for usage in ours])
    return [name, f"{seconds:.2f}", f"{ours[0].peak_bytes / 1e6:.0f}", f"{np.median(theirs):.2f}"]


def main():
    print(harness.machine())
    given = list(map(Path, sys.argv[1:]))
    models = given or [harness.corpus(f"onnx/{name}.onnx") for name in harness.ONNX_MODELS]
    ratios, rows = zip(*map(measure, models), strict=True)
    header = ["Ascend310P3, force_fp16", "TransData MB", "greedy's", "ratio", "launches"]
    harness.print_table([*header, "unfused", "AI CPU", "distance", "cosine"], rows)
    print(f"\nGeometric mean of the ratios: {harness.geometric_mean(ratios):.3f}")
    if not given:
        header = ["model", "mspy compile, whole process, s", "peak MB", "onnxruntime session, s"]
        harness.print_table(header, map(compile_time, ["resnet50", "bert"]))


if __name__ == "__main__":
    main()
