"""The time of `mspy compile` as a whole process, beside onnxruntime creating its session."""

import statistics
import sys
import tempfile

import harness

SESSION = (
    "import sys, time, onnxruntime; start = time.perf_counter();"
    "onnxruntime.InferenceSession(sys.argv[1], providers=['CPUExecutionProvider']);"
    "print(time.perf_counter() - start)"
)
ROUNDS = 5


def measure(name):
    model = harness.corpus(f"onnx/{name}.onnx")
    inputs = harness.corpus_inputs(name).items()
    shapes = ";".join(f"{key}:{','.join(map(str, x.shape))}" for key, x in inputs)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            command = [*harness.MSPY, "compile", model, "-o", folder, "--input_shape", shapes]
            ours.append(harness.whole_process(command))
        theirs.append(float(harness.whole_process([sys.executable, "-c", SESSION, model]).stdout))
    seconds, session = statistics.median(u.seconds for u in ours), statistics.median(theirs)
    peak = f"{ours[0].peak_bytes / 1e6:.0f}"
    return [name, f"{seconds:.2f}", peak, f"{session:.2f}", f"{seconds - session:+.2f}"]


def main():
    print(harness.machine())
    header = ["Model", "mspy compile, s", "peak MB", "onnxruntime session, s", "difference, s"]
    harness.print_table(header, map(measure, sys.argv[1:] or ["resnet50", "bert"]))


if __name__ == "__main__":
    main()
