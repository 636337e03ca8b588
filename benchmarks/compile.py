"""The time of `mspy compile` as a whole process, beside onnxruntime creating its session.

python benchmarks/compile.py [MODEL...] [chain] [transformer] [trial]

`chain` and `transformer` are generated graphs of 10,000 and 100,000 nodes, which are also checked.
`trial` is one more keep_dtype set on T5's encoder, as the search for a fix compiles it.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness
import long_graphs
import onnx

import mspy
from mspy.ascend import Compiler
from mspy.ascend.target import Target

SESSION = (
    "import sys, time, onnxruntime; options = onnxruntime.SessionOptions();"
    "options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, sys.argv[2]);"
    "start = time.perf_counter();"
    "onnxruntime.InferenceSession(sys.argv[1], options, providers=['CPUExecutionProvider']);"
    "print(time.perf_counter() - start)"
)
ROUNDS = 5
LONG = {"chain": "x:2,4,8", "transformer": "x:2,8,32"}


def compiling(model, shapes):
    with tempfile.TemporaryDirectory() as folder:
        command = [*harness.MSPY, "compile", model, "-o", folder, "--input_shape", shapes]
        return harness.whole_process(command)


def session_seconds(model, level="ORT_ENABLE_ALL"):
    return float(harness.whole_process([sys.executable, "-c", SESSION, model, level]).stdout)


def measure(name):
    model = harness.corpus(f"onnx/{name}.onnx")
    inputs = harness.corpus_inputs(name).items()
    shapes = ";".join(f"{key}:{','.join(map(str, x.shape))}" for key, x in inputs)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(compiling(model, shapes))
        theirs.append(session_seconds(model))
    seconds, session = statistics.median(u.seconds for u in ours), statistics.median(theirs)
    peak = f"{ours[0].peak_bytes / 1e6:.0f}"
    return [name, f"{seconds:.2f}", peak, f"{session:.2f}", f"{seconds - session:+.2f}"]


def measure_long(name, length):
    """One round. onnxruntime's optimisers are off, which favours it."""
    model = getattr(long_graphs, name)(length)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "long.onnx"))
        compiled, session = compiling(path, LONG[name]), session_seconds(path, "ORT_DISABLE_ALL")
        command = [*harness.MSPY, "check", path, "--input_shape", LONG[name]]
        checked = harness.whole_process(command, allowed=(0, 1))
    seconds = compiled.seconds, checked.seconds, session
    peaks = (f"{usage.peak_bytes / 1e6:.0f}" for usage in (compiled, checked))
    return [name, f"{len(model.graph.node):,}", *(f"{each:.2f}" for each in seconds), *peaks]


def measure_trial(name="t5_encoder"):
    inputs = harness.corpus_inputs(name)
    shapes = {key: x.shape for key, x in inputs.items()}
    compiler = Compiler(mspy.load(harness.corpus(f"onnx/{name}.onnx")), shapes)
    names = [node.name for node in compiler.graphs[0].nodes]
    times = []
    for trial in range(2 * ROUNDS):
        target = Target.of("Ascend310P3", "force_fp16", names[20 * trial :][:20])
        marks = [time.perf_counter()]
        program = compiler.compile(target, "greedy", fuse=False)
        marks.append(time.perf_counter())
        program.executable().prepare()
        marks.append(time.perf_counter())
        program.run(inputs)
        times.append([b - a for a, b in zip(marks, [*marks[1:], time.perf_counter()], strict=True)])
    return [
        name,
        *(f"{1e3 * statistics.median(each):.1f}" for each in zip(*times[1:], strict=True)),
    ]


def main():
    print(harness.machine())
    asked = sys.argv[1:] or ["resnet50", "bert", *LONG, "trial"]
    if models := [name for name in asked if name not in (*LONG, "trial")]:
        header = ["Model", "mspy compile, s", "peak MB", "onnxruntime session, s", "difference, s"]
        harness.print_table(header, map(measure, models))
    if graphs := [name for name in asked if name in LONG]:
        header = ["Graph", "Nodes", "mspy compile, s", "mspy check, s", "onnxruntime session, s"]
        rows = (measure_long(name, length) for name in graphs for length in (10_000, 100_000))
        harness.print_table([*header, "compile, peak MB", "check, peak MB"], rows)
    if "trial" in asked:
        harness.print_table(["Trial", "compile, ms", "link, ms", "run, ms"], [measure_trial()])


if __name__ == "__main__":
    main()
