"""Layout selection, fusion and emulated accuracy, under force_fp16.

It covers the ONNX corpus, and then the MindIR models and those of make_families.py that are there.
Other models may be given as paths, each with NAME.inputs.npz and NAME.expected.npz beside it.
"""

import sys
from pathlib import Path

import harness
import numpy as np

import mspy
from mspy.ascend import Compiler, Target

HEADER = [
    *("TransData MB", "greedy's", "ratio", "launches", "unfused", "same bits", "AI CPU"),
    *("distance, 310P3", "910A", "cosine"),
]


def arrays(model, kind):
    return dict(np.load(model.with_suffix(f".{kind}.npz")))


def joined(outputs):
    return np.concatenate([x.ravel() for x in outputs.values()], dtype=np.float64)


def measure(model):
    """The ratio of TransData bytes, and a row of the table."""
    inputs, exact = arrays(model, "inputs"), joined(arrays(model, "expected"))
    compiler = Compiler(mspy.load(model), {name: x.shape for name, x in inputs.items()})
    target = Target.of("Ascend310P3")
    fused, unfused = (compiler.compile(target, fuse=fuse) for fuse in (True, False))
    best, greedy = fused.summary, compiler.compile(target, "greedy").summary
    ours, apart, on_910a = (
        joined(program.run(inputs))
        for program in (fused, unfused, compiler.compile(Target.of("Ascend910A")))
    )
    ratio = best.transdata_bytes / greedy.transdata_bytes
    return ratio, [
        model.name,
        f"{best.transdata_bytes / 1e6:.2f}",
        f"{greedy.transdata_bytes / 1e6:.2f}",
        f"{ratio:.3f}",
        best.kernels,
        unfused.summary.kernels,
        "yes" if ours.tobytes() == apart.tobytes() else "NO",
        len(best.aicpu),
        *(f"{np.linalg.norm(y - exact) / np.linalg.norm(exact):.4f}" for y in (ours, on_910a)),
        f"{ours @ exact / np.linalg.norm(ours) / np.linalg.norm(exact):.4f}",
    ]


def report(title, models):
    if models:
        ratios, rows = zip(*map(measure, models), strict=True)
        harness.print_table([title, *HEADER], rows)
        print(f"\nGeometric mean of the ratios: {harness.geometric_mean(ratios):.3f}")


def main():
    print(harness.machine())
    if sys.argv[1:]:
        report("Model", list(map(Path, sys.argv[1:])))
        return
    report("ONNX corpus", [harness.corpus(f"onnx/{name}.onnx") for name in harness.ONNX_MODELS])
    folder = harness.corpus("onnx").parent
    others = ["onnx/mobilenet_v2.onnx", "onnx/whisper_encoder.onnx"]
    others += [f"mindir/{name}.mindir" for name in ("resnet50", "encoder", "lenet")]
    others += [f"extra/{name}.onnx" for name in harness.FAMILIES]
    report("Other families", [folder / name for name in others if (folder / name).exists()])


if __name__ == "__main__":
    main()
