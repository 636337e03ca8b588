"""`mspy batch` on real models: fixed at batch 1, freed again, and run at batch 3.

    python benchmarks/batch.py [MODEL ...]

A model is a name in the corpus, or an .onnx file with an .inputs.npz beside it. onnxruntime's
results for the three samples, one at a time on the fixed model, are the reference. Its
optimiser fuses static and dynamic shapes differently, so the error is also given without it.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from harness import MSPY, ONNX_MODELS, corpus, machine, print_table

import mspy

SAMPLES = 3
LEVELS = onnxruntime.GraphOptimizationLevel
# The default mode overflows on this model at any batch: docs/check.md tells that story.
PRECISION_MODES = {"t5_encoder": "allow_fp32_to_fp16"}


def command(*arguments):
    done = subprocess.run([*MSPY, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"mspy {' '.join(map(str, arguments))} failed:\n{done.stderr}")
    return done.stderr


def samples(first):
    """Three different inputs. Each mask hides a tail of another length."""
    rng, rows = np.random.default_rng(0), [first]
    for n in range(1, SAMPLES):
        rows.append({name: rng.permuted(x, axis=-1) for name, x in first.items()})
        for name in (name for name in first if "mask" in name):
            length = first[name].shape[-1]
            rows[-1][name] = first[name] * (np.arange(length) < length - n * length // 4)
    return rows


def in_onnxruntime(path, feeds, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    session = onnxruntime.InferenceSession(path, options)
    return [session.run(None, feed) for feed in feeds]


def measure(path, folder, emulate):
    first = {name: x[:1] for name, x in np.load(path.with_suffix(".inputs.npz")).items()}
    shapes = ";".join(f"{name}:{','.join(map(str, x.shape))}" for name, x in first.items())
    fixed, freed = folder / "fixed.onnx", folder / "freed.onnx"
    command("simplify", path, fixed, "--input_shape", shapes)
    started = time.perf_counter()
    general = command("batch", fixed, freed).count("no batching rule")
    seconds = time.perf_counter() - started

    rows = samples(first)
    inputs = {name: np.concatenate([row[name] for row in rows]) for name in first}
    errors = []
    for level in LEVELS.ORT_ENABLE_ALL, LEVELS.ORT_DISABLE_ALL:
        singles = in_onnxruntime(fixed, rows, level)
        expected = [np.concatenate(each) for each in zip(*singles, strict=True)]
        (actual,) = in_onnxruntime(freed, [inputs], level)
        assert [y.shape for y in actual] == [y.shape for y in expected]
        errors.append(max(np.abs(a - b).max() for a, b in zip(actual, expected, strict=True)))
    peak = max(np.abs(y).max() for y in expected)

    before, after = len(mspy.load(fixed)), len(graph := mspy.load(freed))
    row = [path.stem, before, after, f"{after / before:.3f}", general, f"{peak:.3g}"]
    row += [f"{error:.1e}" for error in errors]
    if not emulate:
        return [*row, f"{seconds:.2f}", "", ""]
    program = mspy.compile(
        graph,
        input_shape={name: x.shape for name, x in inputs.items()},
        precision_mode=PRECISION_MODES.get(path.stem, "force_fp16"),
    )
    pairs = zip(program.run(inputs).values(), expected, strict=True)
    distance = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)
    return [*row, f"{seconds:.2f}", len(program.summary.aicpu), f"{distance:.4f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=[*ONNX_MODELS, "mobilenet_v2", "whisper_encoder"]
    )
    parser.add_argument("--no-emulation", action="store_true", help="do not compile and emulate")
    options = parser.parse_args()
    paths = [Path(m) if m.endswith(".onnx") else corpus(f"onnx/{m}.onnx") for m in options.models]
    print(machine())
    header = ["Model", "Nodes at batch 1", "Batched", "Ratio", "General rule", "Largest value"]
    header += ["Largest error", "With onnxruntime's optimiser off"]
    header += ["`mspy batch`, s", "AI CPU kernels", "Emulated, relative distance"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            header, (measure(path, Path(folder), not options.no_emulation) for path in paths)
        )


if __name__ == "__main__":
    main()
